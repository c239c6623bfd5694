"""The commands. Each has a function of the Python API (docs/reference/python-api.md)."""
