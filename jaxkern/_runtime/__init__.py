"""Compilation, devices, memory, blocks, progress and full-precision arithmetic."""
