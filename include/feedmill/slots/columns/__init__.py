"""MultiSlot rows as columns in one buffer, laid out as Arrow has them: from lines, to and from Arrow, and reordered."""
