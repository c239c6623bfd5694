"""Datasets to score a model on, one module for each kind. All are read one item at a time."""
