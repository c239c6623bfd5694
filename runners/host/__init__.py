"""The runner for a machine that has Python. It follows docs/reference/runner-protocol.md."""
