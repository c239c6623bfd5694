"""Heavy tools, which are downloaded on first use, each into its own folder of the cache."""
