"""Moves one box through an affine map, and clips it to a picture."""

from collections.abc import Callable

from feedmill.album.render.geometry import Affine, Box, Size

# Rounding can leave a sliver this wide, in pixels, of a box that only touches an edge.
_SLIVER = 1e-6


def move_box(box: Box, transform: Affine, size: Size, min_visibility: float = 0, min_side: float = 0) -> Box | None:
    """Return the smallest upright box around what a picture of that size shows of a moved box, or None for too little.

    :param min_visibility: The least fraction of the box's area that must show.
    :param min_side: The least width and height of the new box.
    """
    low, high = box
    corners = (low, complex(high.real, low.imag), high, complex(low.real, high.imag))
    whole = [transform(corner) for corner in corners]
    polygon = _clip_to_picture(whole, size)
    if not polygon:
        return None
    if polygon is not whole and _area(polygon) < min_visibility * _area(whole) - _SLIVER:
        return None

    width, height = size
    xs = [min(max(point.real, 0), width) for point in polygon]
    ys = [min(max(point.imag, 0), height) for point in polygon]
    low = complex(min(xs), min(ys))
    high = complex(max(xs), max(ys))
    extent = high - low
    if min(extent.real, extent.imag) < max(_SLIVER, min_side - _SLIVER):
        return None
    return low, high


def _area(polygon: list[complex]) -> float:
    """Return a polygon's area, by the shoelace formula."""
    next_points = polygon[1:] + polygon[:1]
    return abs(sum((start.conjugate() * end).imag for start, end in zip(polygon, next_points, strict=True))) / 2


def _clip_to_picture(polygon: list[complex], size: Size) -> list[complex]:
    """Return the part of a convex polygon that lies in a picture, by the Sutherland-Hodgman algorithm."""
    width, height = size
    if all(0 <= point.real <= width and 0 <= point.imag <= height for point in polygon):
        return polygon
    polygon = _clip_to_edge(polygon, lambda point: point.real)
    polygon = _clip_to_edge(polygon, lambda point: point.imag)
    polygon = _clip_to_edge(polygon, lambda point: width - point.real)
    return _clip_to_edge(polygon, lambda point: height - point.imag)


def _clip_to_edge(polygon: list[complex], distance_inside: Callable[[complex], float]) -> list[complex]:
    """Return the part of a convex polygon whose signed distance from an edge is not negative."""
    clipped = []
    next_points = polygon[1:] + polygon[:1]
    for start, end in zip(polygon, next_points, strict=True):
        start_distance = distance_inside(start)
        end_distance = distance_inside(end)
        if start_distance >= 0:
            clipped.append(start)
        if start_distance * end_distance < 0:
            crossing = start + (end - start) * start_distance / (start_distance - end_distance)
            clipped.append(crossing)
    return clipped
