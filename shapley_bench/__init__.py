"""The benchmark: every explainer on the same game."""
