"""A rule for each operator, which lowers a layer to calls of the kernels."""
