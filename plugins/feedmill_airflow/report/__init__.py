"""The Report tab: what a task leaves for it, and the route that draws it."""
