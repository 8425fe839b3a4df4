"""The shuffle itself: a sort by a random key that depends only on the seed, the row's file and its place there.

A shard therefore needs to know nothing of the rows before its own, and reads its input once.

It takes two passes. ``scatter`` appends each row to the bucket that its key's top bits choose, and ``gather`` then
sorts one bucket at a time by the whole key. Laid end to end, the buckets are all the rows in the order of their keys.
So the order is uniform, and is the same for any number of buckets, threads or shards, in memory or on disk.
"""
