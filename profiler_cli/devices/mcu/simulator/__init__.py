"""A Cortex-M board in software, which counts the cycles that the real one would take."""
