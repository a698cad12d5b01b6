"""Games of a model on tensors."""
