"""Games of a model on images."""
