"""Artifacts, their manifests, and the logs that say which version is current."""
