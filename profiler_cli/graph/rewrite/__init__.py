"""Edits on a model, for other input shapes or less RAM, and the writers of each format."""

from profiler_cli.graph.rewrite import shape_rules  # noqa: F401  (importing them registers them)
