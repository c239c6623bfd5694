"""Heavy tools, which are fetched on first use into the user's cache, each apart from the others."""
