"""What every other package builds on: the record, options, errors, units and the cache."""
