"""The exact solver for Markov kernels on a line."""
