"""Regularized regression and gradient-boosted trees, with sign and privacy constraints."""
