"""Latency and training time, without the device."""
