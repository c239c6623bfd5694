"""What TFLite Micro needs for a file, computed as its allocator and its kernels would."""
