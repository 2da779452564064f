"""Positive definite systems and their derivatives. Nothing here knows about kernels."""
