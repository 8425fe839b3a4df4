"""What is known of the encoded rows.

``encode.measuring`` has the kernels that fill these records. Nothing here loads numba, so that the task that finishes
a sharded job, for which all else waits, starts quickly.
"""
