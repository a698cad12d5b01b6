"""The game interface, asking in batches, and the query log."""
