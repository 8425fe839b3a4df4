"""Runs each job once on the samples, so that its kernels are compiled before a task needs them.

Run it when you build an image, with NUMBA_CACHE_DIR set as it will be for the tasks.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import feedmill

SAMPLES = Path(__file__).resolve().parents[1] / "include" / "samples"


def run_album_jobs(store: str) -> None:
    """Render pictures, shuffle them, and shuffle the resulting text again."""
    pictures = feedmill.augment_album(
        SAMPLES / "album", resize=128, crop=112, image_format="jpeg", box_format="xyxy", store=store, name="pictures"
    )
    ranks = feedmill.shuffle_base64(pictures, nranks=2, store=store, name="ranks")
    feedmill.shuffle_base64(ranks, nranks=1, store=store, name="reshuffled")


def run_slot_jobs(store: str) -> None:
    """Encode a click log, shuffle it, and make the encoder of a server."""
    slots = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store, name="slots")
    feedmill.shuffle_base64(slots, nranks=2, store=store, name="slot_ranks")
    feedmill.SlotEncoder(slots)


def run_graph_jobs(store: str) -> None:
    """Go from edges to a served table and neighbours. Uniform walks and node2vec have different kernels."""
    graph = feedmill.build_graph(SAMPLES / "edges.tsv", holdout=0.01, store=store, name="graph")
    feedmill.sample_walks(graph, p=0.5, q=2, store=store, name="node2vec")
    walks = feedmill.sample_walks(graph, store=store, name="walks")
    vectors = feedmill.train_embeddings(walks, store=store, name="vectors")
    feedmill.train_embeddings(walks, init_from=vectors, store=store, name="vectors")
    table = feedmill.swap_params(vectors, normalise=True, store=store, name="table")
    feedmill.ParamDict(store, "table").close()
    if find_spec("faiss"):
        feedmill.find_neighbours(table, store=store, name="neighbours")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_album_jobs(folder)
        run_slot_jobs(folder)
        run_graph_jobs(folder)
