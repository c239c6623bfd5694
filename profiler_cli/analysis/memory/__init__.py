"""Activation memory: when each tensor is alive, and where it goes in one arena."""
