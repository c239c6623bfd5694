"""A reader for each model format."""
