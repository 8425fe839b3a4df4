"""The settings of a Loader of pictures. Most are those of ``augment_album``, which also checks them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from feedmill.album.settings import AlbumSettings
from feedmill.core.settings import checked
from feedmill.errors import SettingsError
from feedmill.runtime.training_set.meaning import AUGMENTATION_SETTINGS

Transform = Callable[[dict[str, Any]], Mapping[str, Any]]

_FROM_ALBUMS = (
    *("resize", "letterbox", "crop", "resample", "rounding", "fix_orientation", "fix_colours", "background"),
    *("mean", "std", "layout", "box_format", "min_visibility", "min_box_size", "mirrored_landmarks"),
    *AUGMENTATION_SETTINGS,
)


class PictureSettings(NamedTuple):
    album: AlbumSettings
    augment: bool
    transform: Transform | None


def picture_settings(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> PictureSettings:
    """Check what the user has given.

    :param defaults: What the source was made with.
    """
    values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in given.items()}  # numpy's.
    augment = values.pop("augment", False)
    transform = values.pop("transform", None)
    if not isinstance(augment, bool):
        raise SettingsError(f"Loader: augment is True or False, not {augment!r}. Give a function as transform.")
    if transform is not None and not callable(transform):
        raise SettingsError(f"Loader: transform is a function of a row, not {transform!r}.")
    for name, value in values.items():
        if name not in _FROM_ALBUMS:
            known = ", ".join(["augment", "transform", *_FROM_ALBUMS])
            raise SettingsError(f"Loader: there is no setting {name} for this source. Pictures take {known}.")
        if name in AUGMENTATION_SETTINGS and not augment and value is not None and "augment" not in given:
            raise SettingsError(f"Loader: {name} needs augment=True.")
    if "mean" in values or "std" in values:
        values = {"mean": None, "std": None, **values}  # Half of the source's pair would suit no model.
    return PictureSettings(checked({"source": None, **defaults, **values}, AlbumSettings, "Loader"), augment, transform)
