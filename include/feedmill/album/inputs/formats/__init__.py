"""One reader for each format of a dataset. All yield the same entries."""
