"""The format-neutral graph, its dimensions and its limits."""
