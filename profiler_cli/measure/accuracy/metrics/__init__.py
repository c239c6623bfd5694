"""Metrics, one module for each family. Each takes one item at a time."""
