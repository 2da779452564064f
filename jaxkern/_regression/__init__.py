"""`ridge`, `Model` and `penalty_path`."""
