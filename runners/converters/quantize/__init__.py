"""Calibrate and quantize a model, and find which of its layers that harms."""
