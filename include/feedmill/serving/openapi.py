"""The OpenAPI description of the server, and the parts of it that services share."""

from importlib.metadata import version
from typing import Any

from feedmill.serving.access import HEALTH_PATH
from feedmill.serving.messages import JSON, VERSION_HEADER
from feedmill.serving.service import Service

_ACCESS_REFUSALS = {
    401: "The server has a token, and the request lacks it.",
    403: "The server has no token, and the header Host is not a loopback address.",
}


def object_of(**properties: Any) -> dict[str, Any]:
    """Return the schema of an object that has all these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def refusals(causes: dict[int, str]) -> dict[str, Any]:
    """Return the responses for a route's own refusals, and for those of every route that is not open to all."""
    schema = object_of(error={"type": "string"})
    return {str(status): _response(cause, JSON, schema) for status, cause in (causes | _ACCESS_REFUSALS).items()}


def binary_body(description: str) -> dict[str, Any]:
    return {"schema": {"type": "string", "format": "binary", "description": description}}


def describe_post(
    operation: str,
    summary: str,
    names: list[str],
    request: dict[str, Any],
    answer: dict[str, Any],
    causes: dict[int, str],
) -> dict[str, Any]:
    """Return a route that takes one of the served names, given its request and its answer in each media type."""
    success = {
        "description": "The answer, in the media type of the request.",
        "headers": {VERSION_HEADER: {"required": True, "schema": {"type": "string"}}},
        "content": answer,
    }
    post = {
        "operationId": operation,
        "summary": summary,
        "parameters": [{"name": "name", "in": "path", "required": True, "schema": {"type": "string", "enum": names}}],
        "requestBody": {"required": True, "content": request},
        "responses": {"200": success, **refusals(causes)},
    }
    return {"post": post}


def describe_server(services: list[Service], names: list[str], needs_token: bool) -> dict[str, Any]:
    health = object_of(ready={"type": "boolean"})
    health_responses = {
        "200": _response("Every name is open.", JSON, health),
        "503": _response("A name is not open yet.", JSON, health),
    }
    metrics_responses = {"200": _response("Prometheus' text format.", "text/plain", {"type": "string"}), **refusals({})}
    paths = {
        HEALTH_PATH: {"get": {"operationId": "healthz", "security": [], "responses": health_responses}},
        "/metrics": {"get": {"operationId": "metrics", "responses": metrics_responses}},
    }
    for service in services:
        paths |= service.openapi_paths(names)
    return {
        "openapi": "3.1.0",
        "info": {"title": "feedmill serve", "version": version("feedmill")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def _response(description: str, media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {media_type: {"schema": schema}}}
