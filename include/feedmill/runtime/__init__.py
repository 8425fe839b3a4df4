"""Running a job: settings, threads, memory, bad rows, cancelling and random numbers."""
