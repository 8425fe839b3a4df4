"""``feedmill serve``: an HTTP server that lets any language read what the jobs publish."""
