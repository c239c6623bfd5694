"""Copies of a model at other input shapes: what to edit, and a writer for each format."""

# Importing a family of rules registers them.
from profiler_cli.rewrite import repeating_rules, sizing_rules, slicing_rules  # noqa: F401
