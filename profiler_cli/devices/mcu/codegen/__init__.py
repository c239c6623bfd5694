"""Compile an int8 TFLite model, ahead of time, to plain C."""
