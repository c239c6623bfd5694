"""Two models, two records, or one of each, side by side."""
