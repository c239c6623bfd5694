"""The table of options. Flags, API keywords, sweep keys and `compare`'s replay all come from it.

An option is one field of a TypedDict. The field's name and type are the API's keyword, which an
editor can complete. Its docstring is the help, and the `Option` beside the type says the rest.
"""
