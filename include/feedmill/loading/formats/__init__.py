"""The kinds of row that a Loader reads: slots, ranks of pictures, and albums."""
