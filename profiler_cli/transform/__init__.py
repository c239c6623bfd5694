"""Make a new model from the user's, and verify it."""
