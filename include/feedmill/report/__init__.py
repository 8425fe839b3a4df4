"""A page of HTML that shows what a version holds. Each job family adds its own figures in its ``report.py``."""
