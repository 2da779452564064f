"""Functions whose weights are not penalised."""
