"""Data to score a model on, with one file a kind. Each is read an item at a time."""
