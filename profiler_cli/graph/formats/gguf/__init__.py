"""The GGUF reader: llama.cpp's files, counted from their headers."""
