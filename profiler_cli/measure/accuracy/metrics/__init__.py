"""Scores, with one file a family. Each takes an item at a time."""
