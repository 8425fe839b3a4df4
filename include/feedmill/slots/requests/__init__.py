"""Encodes the rows of a request to a server, with the kernels of ``encode`` and what a stored artifact has fitted."""
