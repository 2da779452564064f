"""Trends: a few functions whose weights are not penalised."""
