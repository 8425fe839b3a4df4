"""The routes that look keys up in parameter tables."""
