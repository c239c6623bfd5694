"""Score language models on a text: perplexity, and the distance from a reference."""
