"""The kernels that `fit` learns, and the parts that they are made of."""
