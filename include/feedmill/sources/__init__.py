"""Finding inputs and reading them as batches of rows."""
