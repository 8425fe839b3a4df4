"""Decoding a file's stored bytes into its content: decompressed, and in UTF-8."""

import io
import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from isal import igzip, isal_zlib

from feedmill.core.text_options import TextOptions
from feedmill.errors import DataError, FeedmillError

#: Logs and dumps compress up to about a hundredfold, and one row repeated without end a thousandfold or more.
MAX_EXPANSION = 500
_BYTES_AT_ANY_EXPANSION = 128 << 20
DECOMPRESSION_ERRORS: Any = (OSError, EOFError, isal_zlib.error, lzma.LZMAError)


def is_from_storage(error: BaseException) -> bool:
    """Whether a decoder's error is only passed on from the file that it reads, and says nothing of the data.

    A local file's errors have an errno, and those of any other are feedmill's own.
    """
    return isinstance(error, FeedmillError | MemoryError) or bool(getattr(error, "errno", None))


def decompressed(stored: io.BufferedReader, codec: str, url: str) -> io.BufferedReader:
    """Return a stream of a compressed file's content. Reading it raises DataError if the file is damaged."""
    return io.BufferedReader(_Decompressor(stored, codec, url))


@contextmanager
def decoded(
    stored: io.BufferedReader, codec: str | None, text_options: TextOptions, url: str
) -> Iterator[io.BufferedReader]:
    """Yield a stream of a file's content. Reading it raises DataError if the file is damaged or in another encoding."""
    content = stored
    if codec is not None:
        content = decompressed(stored, codec, url)
    if not text_options.is_transcoded:
        yield content
        return

    import pyarrow as pa

    try:
        transcoded = pa.transcoding_input_stream(pa.PythonFile(content, "r"), text_options.encoding, "utf-8")
        yield io.BufferedReader(transcoded)
    except UnicodeError as error:
        cause = getattr(error, "reason", error)
        raise DataError(f"{url} is not in {text_options.encoding} ({cause}). Set encoding to the one it has.") from None


class _Decompressor(io.RawIOBase):
    """Decompresses a stream, and refuses one that is damaged or that expands without end."""

    def __init__(self, stored: io.BufferedReader, codec: str, url: str) -> None:
        self._stored = stored
        self._codec = codec
        self._url = url
        self._stream = _open_codec(stored, codec)
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._stream.readinto(buffer)
        except DECOMPRESSION_ERRORS as error:
            if is_from_storage(error):
                raise
            raise DataError(f"{self._url} is not a whole {self._codec} file: {error}") from None
        self._bytes_read += size
        if self._bytes_read > _BYTES_AT_ANY_EXPANSION and self._bytes_read > MAX_EXPANSION * self._stored.tell():
            raise DataError(
                f"{self._url} expands past the limit of {MAX_EXPANSION} times its size. "
                "If it really holds so much, decompress it first."
            )
        return size


def _open_codec(stored: io.BufferedReader, codec: str) -> Any:
    if codec == "gzip":  # Arrow's gzip is a third as fast.
        return igzip.open(stored)
    if codec == "xz":  # Arrow has none.
        return lzma.open(stored)

    import pyarrow as pa

    return pa.CompressedInputStream(stored, codec)
