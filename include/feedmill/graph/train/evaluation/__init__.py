"""Scores embeddings by how well they predict links, beside plain popularity."""
