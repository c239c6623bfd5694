"""Edits on a model, for other input shapes or less RAM, and the writers of each format."""

# Importing a family of rules registers them.
from profiler_cli.rewrite import repeating_rules, sizing_rules, slicing_rules  # noqa: F401
