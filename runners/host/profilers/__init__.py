"""Each runtime with its profiler on. docs/per-op.md describes the files that they write."""
