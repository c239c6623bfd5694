"""Models that generate tokens: their files, their inputs and cache, and their limit."""
