"""This machine's copies of remote files. Every process shares them, within one bound on their size.

The cache has three folders:

- ``files/`` holds each file once, under its checksum and size.
- ``versions/`` holds, for each version that is read by its paths, a folder of hard links to those files.
- ``drafts/`` holds the files that running jobs must have locally before they upload them, which is outside the bound.

What is in use is locked: a file itself, and a folder by ``NAME.lock`` beside it.
The rest is evicted when room is needed, the least recently used first.
"""
