"""Kernels on manifolds."""
