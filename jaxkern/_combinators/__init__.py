"""The ways to make a kernel from other kernels."""
