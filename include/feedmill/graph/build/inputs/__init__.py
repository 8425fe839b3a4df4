"""Reads edges from the files that people have."""
