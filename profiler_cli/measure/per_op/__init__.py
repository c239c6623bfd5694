"""Time per operator: map what a runtime's profiler wrote to the layers of the model."""
