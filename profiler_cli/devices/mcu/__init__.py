"""Microcontrollers: real boards over a serial line, and emulated ones in QEMU."""
