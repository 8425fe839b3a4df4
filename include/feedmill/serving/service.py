"""What a family of routes gives the app."""

from typing import Any, Protocol

from starlette.routing import Route


class Service(Protocol):
    """Answers the requests for one kind of artifact."""

    def routes(self) -> list[Route]:
        """Return its routes. The name of each one's function is its label in the metrics."""

    def openapi_paths(self, names: list[str]) -> dict[str, Any]:
        """Return the OpenAPI description of those routes."""
