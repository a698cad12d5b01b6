"""Which coalitions to ask next."""
