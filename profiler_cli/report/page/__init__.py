"""A record as one HTML file that works offline."""
