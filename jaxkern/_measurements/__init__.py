"""`at`, `integral` and `stack`, and `gram`, `matvec` and `Function` over them."""
