"""The time and the memory of a training step, on one device or on many."""
