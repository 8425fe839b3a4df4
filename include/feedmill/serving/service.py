"""What a family of routes gives the app."""

from typing import Any, Protocol

from starlette.routing import Route


class Service(Protocol):
    """Serves the names of one kind of artifact, in one worker."""

    def routes(self) -> list[Route]:
        """Return its routes. The name of each one's function is its label in the metrics."""

    def openapi_paths(self) -> dict[str, Any]:
        """Return the OpenAPI description of those routes."""

    def poll(self) -> None:
        """Try to open what is not open yet, and bring the metrics up to date. It may block, and must not raise."""

    def close(self) -> None:
        """Let its artifacts go."""
