"""Time a model: the executor, the processes and their statistics."""
