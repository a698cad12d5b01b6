"""Games of a model on texts and prompts."""
