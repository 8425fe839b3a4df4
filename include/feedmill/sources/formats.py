"""Recognising a file's compression and format by its first bytes. Its name counts only where they are damaged."""

import re
from typing import NamedTuple

#: How many of a file's first bytes are looked at.
SIGNATURE_BYTES = 4096


class FileFormat(NamedTuple):
    """What a file holds, once it is decompressed."""

    #: As messages say it.
    name: str
    #: For a format that is not read, how to get its data in. ``{url}`` stands for the file.
    way_in: str | None = None


TEXT = FileFormat("text")
PARQUET = FileFormat("Parquet")
ORC = FileFormat("ORC")
ARROW = FileFormat("Arrow")
ARROW_STREAM = FileFormat("Arrow stream")
TABLE_FORMATS = (PARQUET, ORC, ARROW, ARROW_STREAM)

_AS_TABLE = "Save its rows as Parquet or CSV"
_AS_EDGES = "Load it with networkx, and save it with write_edgelist"
_UNPACK = "Unpack it first"

NUMPY = FileFormat(
    "a NumPy file (.npy or .npz)",
    "Load it with numpy.load, and save its rows as Parquet or text. "
    "For vectors, swap_params also takes the arrays themselves: (keys, vectors)",
)
ZIP = FileFormat("a zip archive", 'Read the files in it with the source "zip://::{url}"')
TAR = FileFormat("a tar archive", 'Read the files in it with the source "tar://::{url}"')
_EXCEL = FileFormat("an Excel workbook or another spreadsheet", "Save the sheet as CSV")
_HTML = FileFormat(
    "an HTML page",
    "A server sends one for a folder, a login or a preview. Give the address of the file itself, "
    "or for a folder a glob that ends in a pattern such as /*.csv",
)

_CODEC_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    # pzstd starts with a frame that is to be skipped.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
}
_CODEC_STARTS = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f", "bz2": b"BZh", "lz4": b"\x04\x22\x4d", "xz": b"\xfd7z"}

# The first that matches wins. Text may well start with PAR1 or ORC, which are genes, but it has no NUL.
_FORMAT_SIGNATURES = {
    PARQUET: rb"PAR1(?:\x15|[^\0]*\0)",
    ORC: rb"ORC[^\0]*\0",
    ARROW: rb"ARROW1\0",
    ARROW_STREAM: rb"\xff\xff\xff\xff",
    NUMPY: rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,80}\.npy(?:\x01\0|\x93)",
    _EXCEL: rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(?:\[Content_Types\]\.xml|xl/|docProps/|opendocument\.spreadsheet)",
    ZIP: rb"PK\x03\x04|PK\x05\x06",
    TAR: rb".{257}ustar(?:\0|  \0)",
    FileFormat("a 7z or RAR archive", _UNPACK): rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07",
    FileFormat("an Avro file", _AS_TABLE): rb"Obj\x01.{0,512}avro\.",
    FileFormat("an HDF5 file", _AS_TABLE): rb"\x89HDF\r\n",
    FileFormat("a MATLAB file", _AS_TABLE): rb"MATLAB \d\.\d MAT-file",
    FileFormat("an SQLite database", _AS_TABLE): rb"SQLite format 3\0",
    FileFormat("a Hadoop SequenceFile", _AS_TABLE): rb"SEQ\x06",
    FileFormat("a Feather file of version 1", "Save it again with a recent pyarrow"): rb"FEA1[^\0]*\0",
    FileFormat("an encrypted Parquet file", "Save it without encryption"): rb"PARE[^\0]*\0",
    FileFormat("a Python pickle", _AS_TABLE): rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c\]}(]",
    FileFormat("a PDF document", _AS_TABLE): rb"%PDF-\d",
    FileFormat("a picture", "Only augment_album reads pictures"): rb"\xff\xd8\xff|\x89PNG\r\n",
    FileFormat("a pointer of Git LFS", "Fetch the file with git lfs pull"): rb"version https://git-lfs\.",
    FileFormat("a GraphML file", _AS_EDGES): rb"(?:\xef\xbb\xbf)?\s*(?:<[?!].*)?<graphml[\s>]",
    FileFormat("a GEXF file", _AS_EDGES): rb"(?:\xef\xbb\xbf)?\s*(?:<[?!].*)?<gexf[\s>]",
    _HTML: rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*(?i:<!doctype html|<html[\s>])",
}
_FORMATS = list(_FORMAT_SIGNATURES)

# Hadoop's own framings have no signature that text could not have too.
_HADOOP_CODEC = FileFormat("compressed in Hadoop's own way", "Export it with gzip or zstd, or as Parquet")

CODEC_OF_SUFFIX = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4", ".xz": "xz"}
FORMAT_OF_SUFFIX = {".parquet": PARQUET, ".pq": PARQUET, ".orc": ORC, ".arrow": ARROW, ".feather": ARROW}
_HADOOP_SUFFIXES = (".snappy", ".deflate", ".lzo")


def _any_of(signatures: list[bytes]) -> re.Pattern[bytes]:
    """Return a pattern whose matching group tells which signature a file has."""
    return re.compile(b"|".join(b"(%b)" % signature for signature in signatures), re.DOTALL)


_CODECS = list(_CODEC_SIGNATURES)
_ANY_CODEC = _any_of(list(_CODEC_SIGNATURES.values()))
_ANY_FORMAT = _any_of(list(_FORMAT_SIGNATURES.values()))
_PAGE_ON_EACH_LINE = re.compile(rb"[^\n]*</html>\s*\n[^\n]*<html", re.IGNORECASE)


def detect_codec(start: bytes, suffix: str) -> str | None:
    """Return how a file that starts with those bytes is compressed.

    A ``.gz`` that is none, as a browser saves it, is not. One that is nothing else either is a damaged one.
    """
    match = _ANY_CODEC.match(start)
    if match and match.lastindex:
        return _CODECS[match.lastindex - 1]
    named = CODEC_OF_SUFFIX.get(suffix)
    if named is None or _ANY_FORMAT.match(start):
        return None
    is_only_begun = _CODEC_STARTS[named].startswith(start[:3])
    return named if is_only_begun or _is_binary(start) else None


def detect_format(start: bytes, suffix: str) -> FileFormat:
    """Return the format of a file whose content starts with those bytes. What has no signature counts as text."""
    match = _ANY_FORMAT.match(start)
    if match and match.lastindex:
        found = _FORMATS[match.lastindex - 1]
        return TEXT if found is _HTML and _PAGE_ON_EACH_LINE.match(start) else found
    if _ANY_CODEC.match(start):
        return FileFormat("compressed twice", "Decompress it once")
    # A writer that has failed leaves a file that is empty, zeroed or only begun.
    if suffix in FORMAT_OF_SUFFIX and (start in (b"", b"PAR1", b"ORC") or _is_binary(start)):
        return FORMAT_OF_SUFFIX[suffix]
    if suffix in _HADOOP_SUFFIXES and (_is_binary(start) or start.startswith(b"\x78\x9c")):
        return _HADOOP_CODEC
    return TEXT


def _is_binary(start: bytes) -> bool:
    is_utf16 = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return b"\0" in start and not is_utf16
