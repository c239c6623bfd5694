"""Convert and quantize models with the vendors' tools, and verify the result."""
