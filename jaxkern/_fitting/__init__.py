"""Whole jobs that need no choices: `fit` and `classify`."""
