"""The devices that models run on: how they are found, and a driver for each kind."""
