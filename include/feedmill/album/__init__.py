"""Annotated photos to training tensors."""
