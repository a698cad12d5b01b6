"""Games: a model and its input, seen as a map from coalitions to outputs."""
