"""Constrained numbers, their paths, and the functions that users hand to the library."""
