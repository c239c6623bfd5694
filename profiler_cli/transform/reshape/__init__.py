"""Read a model at other input shapes, through a verified copy."""
