"""The base kernels on vectors, and the constructions of new ones."""
