"""Reach a Linux machine through the system's `ssh`."""
