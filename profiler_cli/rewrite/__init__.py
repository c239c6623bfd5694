"""Copies of a model at other input shapes: what to edit, and a writer for each format."""
