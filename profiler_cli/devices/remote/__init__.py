"""Run the agent, or a vendor's tool, on any POSIX target."""
