"""Click logs to Paddle's MultiSlot text, by a spec or by the user's own generator."""
