"""An exact global shuffle into one file for each of a trainer's ranks."""
