"""From what a runtime's profiler wrote to the time of each layer of the model."""
