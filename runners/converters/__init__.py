"""Run the vendors' converters, in whichever interpreter has them. Python 3.10 is enough."""
