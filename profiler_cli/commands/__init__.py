"""The commands. Each has a function of the Python API, which docs/python-api.md describes."""
