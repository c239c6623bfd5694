"""Drive the makers' converters, in whichever interpreter has them. Python 3.10 will do."""
