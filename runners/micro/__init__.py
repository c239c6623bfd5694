"""Runs models in the real TFLite Micro interpreter, on this machine."""
