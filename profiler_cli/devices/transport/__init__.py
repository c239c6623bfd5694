"""Ways to reach a shell and files on another device."""
