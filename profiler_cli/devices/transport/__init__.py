"""Transports, which run shell commands and copy files on another device."""
