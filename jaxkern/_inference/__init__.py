"""Posteriors and marginal likelihoods, beside a trend and under a loss."""
