"""Losses beyond squares: the mode by Newton's method, and Laplace's approximation around it."""
