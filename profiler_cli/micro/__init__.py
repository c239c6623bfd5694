"""What a model needs of TFLite Micro: its operators, its arena and its flash."""
