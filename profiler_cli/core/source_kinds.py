"""The kinds of source model, by what reads them."""

#: mprof reads these by itself, and converts the others to one of them.
GRAPHS = ("onnx", "tflite")
GRAPH_SUFFIXES = tuple(f".{kind}" for kind in GRAPHS)
TENSORFLOW = ("keras", "saved_model", "graph_def")
PYTORCH = ("pt2", "torchscript", "pickle", "function")
