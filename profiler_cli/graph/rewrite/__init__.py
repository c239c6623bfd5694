"""Edits of a model, for other input shapes or less RAM, and the writers of each format."""
