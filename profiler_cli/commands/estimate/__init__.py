"""`estimate`: predict a model's time from a device file."""
