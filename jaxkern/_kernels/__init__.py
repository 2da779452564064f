"""The catalogue of kernels, their combinators and constructions, and `check`."""
