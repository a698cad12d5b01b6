"""One-call entry points, one for each kind of input."""
