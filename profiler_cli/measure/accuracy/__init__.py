"""Accuracy: run models on data, score their outputs, and compare two models' outputs."""
