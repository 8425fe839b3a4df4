"""Names that VOC and YOLO share, as both keep one file of boxes for each picture."""

from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.splits import split_of_folder

_ROLE_FOLDERS = {"annotations", "annots", "labels", "xml", "xmls", "jpegimages", "images", "imgs", "img"}


def shared_name(name: str) -> str:
    """Return what a picture's name and its annotation's have in common: ``Annotations/7.xml`` gives ``7``."""
    *folders, stem = without_suffix(name).split("/")
    return "/".join([*(folder for folder in folders if folder.lower() not in _ROLE_FOLDERS), stem])


def id_of(name: str) -> str:
    """Return the id of a picture or its annotation, which does not have its split either."""
    *folders, stem = shared_name(name).split("/")
    return "/".join([*(folder for folder in folders if not split_of_folder(folder)), stem])
