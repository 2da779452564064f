"""What the kernels that count substrings and subgraphs share."""
