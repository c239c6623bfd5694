"""Qualcomm's Hexagon NPU, in its vendor's emulator."""
