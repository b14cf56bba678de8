"""Posteriors, best paths, likelihoods and samples, for every model."""
