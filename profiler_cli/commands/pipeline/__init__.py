"""From models, devices and settings to timed results."""
