"""Pictures of a Result."""
