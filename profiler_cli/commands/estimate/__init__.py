"""From models and device files to estimated results."""
