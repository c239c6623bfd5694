"""`sweep`: profile every point of a YAML config, and resume after an interruption."""
