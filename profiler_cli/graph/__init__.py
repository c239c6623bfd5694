"""A model as a format-neutral graph: read it, and write an edited copy."""
