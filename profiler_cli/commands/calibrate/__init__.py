"""Time synthetic networks on a device, and fit its rates."""
