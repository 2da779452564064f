"""`Kernel` and its operators, parameters, measurements, `gram`, `matvec` and `Function`."""
