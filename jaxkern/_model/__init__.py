"""`ridge`, the `Model` that it returns, and what a model answers."""
