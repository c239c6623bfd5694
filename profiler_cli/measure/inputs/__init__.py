"""The inputs that a model is run on."""
