"""The version of mprof."""

__version__ = "0.1.0"
