"""Linux machines that are reached over SSH."""
