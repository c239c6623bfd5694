"""Each runtime with its profiler on. docs/guides/per-op.md describes the files that they write."""
