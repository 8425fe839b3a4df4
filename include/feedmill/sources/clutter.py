"""Telling by its name what lies in a folder beside the data: things to skip, and signs that more is to come."""

import re

from feedmill.sources.partitions import is_partition

#: The reason for a file that is still being written. It is not skipped: it stops the job.
UNFINISHED = "unfinished files"
#: Likewise, for a folder in which Hadoop, Spark or Hive is writing.
STAGING = "staging folders"
APPLE_DOUBLE = "files of macOS"
HIDDEN_FILES = "hidden files"
_HIDDEN_FOLDERS = "hidden folders"

_PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".orc", ".arrow", ".gz", ".zst")
# What describes _DSC0002.JPG is named after it, and Roboflow writes _annotations.coco.json.
_ANNOTATION_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".labels")
_UNFINISHED_SUFFIX = (
    r"\.(?:_copying_|te?mp|part|partial|filepart|crdownload|download|opdownload|incomplete|aria2|!qb|"
    r"inprogress(?:\.[0-9a-f-]+)?)|_\.gstmp"
)
_HASH = r"(?:md5|sha(?:1|224|256|384|512)?|crc|crc32|sfv|cksum)"
# A name such as user_md5.txt may well be data.
_SUMS = rf"(?:{_HASH}|check)sums?"

# The first that matches wins.
_FILE_RULES = {
    APPLE_DOUBLE: r"\._.*|\.ds_store|icon\r",
    # Dask names its finished files 0.part, 1.part and so on. rsync ends a hidden name with six random characters.
    UNFINISHED: rf"(?!\d+\.part\Z).+(?:{_UNFINISHED_SUFFIX})|\..+\.(?-i:(?=.*[A-Z])(?=.*[a-z])[A-Za-z0-9]{{6}})",
    "checksum files": rf".*\.{_HASH}|(?:.*[._-])?{_SUMS}(?:\.txt)?",
    "backups": r".*(?:~|\.bak|\.orig|\.sw[op])|#.*#|~\$.*",
    "documents": r"(?:read_?me(?:[._ -].*)?|(?:licen[cs]e|copying)(?:\.txt)?|.*\.md)",
    "thumbnails": r"(?:eh)?thumbs\.db|desktop\.ini",
    HIDDEN_FILES: r"[._].*|.*_\$folder\$",
}
_FOLDER_RULES = {
    STAGING: r"_temporary|\.hive-staging.*|\.spark-staging.*|_tmp\..*|__magic.*|.+\._copying_",
    "thumbnails": r"@eadir|\.@__thumb|\.thumbnails",
    "system folders": (
        r"[#@]recycle|#snapshot|@recently-snapshot|\$recycle\.bin|system volume information|lost\+found|__macosx"
    ),
    _HIDDEN_FOLDERS: r"[._].*",
}


class _Rules:
    def __init__(self, rules: dict[str, str]) -> None:
        self._reasons = list(rules)
        self._pattern = re.compile("|".join(f"({rule})" for rule in rules.values()), re.IGNORECASE | re.DOTALL)

    def reason(self, name: str) -> str | None:
        match = self._pattern.fullmatch(name)
        return self._reasons[match.lastindex - 1] if match and match.lastindex else None


_FILES = _Rules(_FILE_RULES)
_FOLDERS = _Rules(_FOLDER_RULES)
_UNFINISHED_END = re.compile(rf"(?:{_UNFINISHED_SUFFIX}|\.[a-z0-9]{{6}})\Z", re.IGNORECASE)


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(_PICTURE_SUFFIXES)


def file_reason(name: str, pictures: bool = False) -> str | None:
    """Return why a file of that name is no data, or None if it is.

    :param pictures: Whether pictures are the data. Cameras write names such as ``_DSC0002.JPG``.
    """
    # Most names end at one of these two tests, which cost a tenth of the rules.
    if pictures and is_picture_name(name):
        return APPLE_DOUBLE if name.startswith("._") else None
    if pictures and name.startswith("_") and name.endswith(_ANNOTATION_SUFFIXES):
        return None
    if name.endswith(_DATA_SUFFIXES) and not name.startswith((".", "_", "~$")):
        return None
    return _FILES.reason(name)


def folder_reason(name: str, pictures: bool = False) -> str | None:
    """Return why a folder of that name holds no data, or None if it may.

    :param pictures: Whether pictures are the data. A class may well be named ``_unknown``.
    """
    reason = _FOLDERS.reason(name)
    if reason == _HIDDEN_FOLDERS and name.startswith("_") and (pictures or is_partition(name)):
        return None
    return reason


def awaited_commit(name: str) -> str | None:
    """Return the file with which Databricks ends a write, if the name is of the one with which it starts it."""
    if not name.startswith("_started_"):
        return None
    write = name.removeprefix("_started_")
    return f"_committed_{write}" if write.isdecimal() else None


def finished_name(name: str) -> str:
    """Return the name that an unfinished file will get."""
    return _UNFINISHED_END.sub("", name).removeprefix(".")
