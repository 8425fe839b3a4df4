"""The requests of S3, Azure Blob and GCS behind one interface, and the transfers that are built on it.

The credentials and the endpoint are always those of an fsspec file system. Its own file methods are not used, as
they differ by cloud in just what a store relies on: create-only writes, short listings and errors that are not a "no".
"""
