"""`mprof doctor --device`: a short self-test of one device, and a file for a bug report."""
