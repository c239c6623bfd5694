"""Render a record. Reports read nothing else."""
