"""Pairwise Shapley interactions (SII), from the queries that gave the values."""
