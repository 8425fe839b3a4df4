"""Judges a new version as a whole, before it can become current. docs/checks.md describes the rules."""
