"""feedmill turns raw data into what trainers and model servers read.

Each job is a function from inputs and settings to an immutable artifact in a store. Importing the package
loads no numeric library: the readers and the store are loaded when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from feedmill.album.settings import augment_album
from feedmill.errors import CheckError
from feedmill.graph.settings import build_graph, sample_walks, train_embeddings
from feedmill.neighbours.settings import find_neighbours
from feedmill.params.settings import swap_params
from feedmill.shuffle.settings import shuffle_base64
from feedmill.slots.generator.base import MultiSlotDataGenerator, MultiSlotDataset, MultiSlotStringDataGenerator
from feedmill.slots.settings import encode_slots
from feedmill.sql.settings import select_rows

if TYPE_CHECKING:
    from feedmill.album.reader import Album
    from feedmill.graph.walks.skip_gram_reader import SkipGramReader
    from feedmill.loading.batches import Ragged
    from feedmill.loading.formats.slot_encoder import SlotEncoder
    from feedmill.loading.loader import Loader
    from feedmill.params.param_dict import ParamDict
    from feedmill.slots.read_back import read_slots
    from feedmill.store.artifact import Artifact
    from feedmill.store.store import Store

__all__ = [
    "Album",
    "Artifact",
    "CheckError",
    "Loader",
    "MultiSlotDataGenerator",
    "MultiSlotDataset",
    "MultiSlotStringDataGenerator",
    "ParamDict",
    "Ragged",
    "SkipGramReader",
    "SlotEncoder",
    "Store",
    "augment_album",
    "build_graph",
    "encode_slots",
    "find_neighbours",
    "read_slots",
    "sample_walks",
    "select_rows",
    "shuffle_base64",
    "swap_params",
    "train_embeddings",
]

_LAZY = {
    "Album": "feedmill.album.reader",
    "Artifact": "feedmill.store.artifact",
    "Loader": "feedmill.loading.loader",
    "ParamDict": "feedmill.params.param_dict",
    "Ragged": "feedmill.loading.batches",
    "SkipGramReader": "feedmill.graph.walks.skip_gram_reader",
    "SlotEncoder": "feedmill.loading.formats.slot_encoder",
    "Store": "feedmill.store.store",
    "read_slots": "feedmill.slots.read_back",
}


def __getattr__(name: str) -> Any:
    if name == "torch":
        return importlib.import_module("feedmill.torch")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
