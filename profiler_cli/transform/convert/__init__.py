"""Convert and quantize models with the makers' tools, and prove the result."""
