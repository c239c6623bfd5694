"""Run a model on a device, for its latency, accuracy, energy or time per operator."""
