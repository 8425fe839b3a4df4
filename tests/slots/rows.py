"""Helpers for making rows, and for looking at encoded ones."""

import xxhash

import feedmill


def hashed(text):
    """Return the id that ``hash: {}`` gives."""
    return 1 + xxhash.xxh32_intdigest(text.encode())


def listed(value):
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def values_of(artifact):
    return feedmill.read_slots(artifact).read_all()[0].combine_chunks().flatten().to_pylist()


def can_mix(*artifacts):
    return all(artifact.details["slots"] == artifacts[0].details["slots"] for artifact in artifacts)
