"""What albums and shuffles share to keep validation honest: the holdout, duplicates, and verification pairs."""
