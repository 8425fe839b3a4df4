"""Reads files through the detector, as jobs with the usual expectations do."""

from feedmill.core.shards import Shard
from feedmill.core.text_options import TextOptions
from feedmill.sources.files import LOCAL, InputFile
from feedmill.sources.splits import BLOCK_BYTES
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.reading import read_rows
from tests.sources.reading import read_context

EDGES = Expected(
    (
        Role("source", "id", ("source", "from", "head", "user_id"), setting="columns"),
        Role("target", "id", ("target", "to", "tail", "item_id"), setting="columns"),
        Role("weight", "number", ("weight", "weights"), required=False, setting="columns"),
    ),
    comments=True,
)
VECTORS = Expected(
    (
        Role("key", "key", ("key", "id", "word"), setting="key_column"),
        Role("vector", "number", ("vector", "embedding"), setting="vector_column", run=True),
    )
)
LABELLED = Expected((Role("label", "integer", ("label", "id"), setting="layout"), Role("body", "any")), separator="\t")
WALKS = Expected((Role("walk", "id", run=True),), separator="\t")


def named(*names, **more):
    return Expected(tuple(Role(name, "any", chosen=name) for name in names), separator="\t", **more)


def text_file(path, fs=LOCAL, **options):
    found = InputFile.at(fs, str(path))
    return InputFile(fs, found.path, found.size, found.identity, text_options=TextOptions(**options))


def read_table(folder, files, expected, shards=1, block_bytes=BLOCK_BYTES, counters=None):
    """Return each row's cells as text, in the order of the roles."""

    def parse(rows, layout):
        rows.require_width(layout.width, "the columns")
        positions = [position for _, positions in layout.roles for position in positions]
        return [[rows.cell(row, position).decode() for position in positions] for row in range(len(rows))]

    table = []
    for index in range(shards):
        with read_context(folder, Shard(index, shards)) as run:
            detector = TableDetector(run.workers, files, expected)
            for block in read_rows(run, "Reading", files, detector, parse, block_bytes):
                table += block
            if counters is not None:
                counters.append(run.row_counter)
    return table
