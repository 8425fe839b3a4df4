"""The nearest neighbours of each key among some vectors."""
