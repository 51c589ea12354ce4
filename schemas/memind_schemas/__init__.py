"""Wire contracts and stored events."""
