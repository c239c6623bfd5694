"""Each runtime with its profiler on. docs/reference/runner-protocol.md lists their files."""
