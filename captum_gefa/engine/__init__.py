"""The estimator. It knows games and torch, and no host."""
