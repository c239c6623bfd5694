"""The TFLite reader."""
