"""What the kernels built from the eigenpairs of a Laplacian share."""
