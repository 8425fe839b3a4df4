"""Whole jobs timed beside their fastest rivals. docs/benchmarks.md has the method and the figures."""
