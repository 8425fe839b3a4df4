"""Graphs from edge lists, random walks on them, and embeddings from the walks."""
