"""Devices on other machines, through Dask. docs/architecture.md says how the parts fit."""
