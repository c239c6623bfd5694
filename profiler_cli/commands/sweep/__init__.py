"""From a YAML config to points, and through them to a record, across interruptions."""
