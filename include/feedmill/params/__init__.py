"""Embedding tables in RocksDB, swapped under live readers."""
