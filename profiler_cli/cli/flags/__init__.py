"""The flags that several commands share, with one file for each heading of a command's help."""
