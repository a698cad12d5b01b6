"""Games of a model on the rows of a table, against a background."""
