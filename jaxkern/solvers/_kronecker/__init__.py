"""Exact solves on a grid, from the eigenvectors of its axes."""
