"""`memory`: plan where each activation lies in RAM."""
