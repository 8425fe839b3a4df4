"""python -m tests.store.make_format_fixture: saves a small store of today's format, for later releases to open.

Run it once for each new format, and never replace a file that it has made.
"""

import io
import json
import tarfile
import tempfile
from pathlib import Path

import fsspec
from PIL import Image

import feedmill
from feedmill.store.formats import FORMAT
from tests.support import publish_text, task_of

FOLDER = Path(__file__).with_name("formats")
SPEC = {
    "slots": [
        {"name": "city", "vocabulary": {}},
        {"name": "price", "type": "float", "standardise": True},
    ]
}
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}


def source(name, content):
    """Write an input to memory, and return its URL, which says nothing of the machine in a manifest."""
    data = content.encode() if isinstance(content, str) else content
    fsspec.filesystem("memory").pipe_file(f"/inputs/{name}", data)
    return f"memory://inputs/{name}"


def album_of(folder, colours):
    """Write an album with one plain picture for each label, and return its URL."""
    for number, (label, colour) in enumerate(colours.items()):
        picture = io.BytesIO()
        Image.new("RGB", (8, 8), colour).save(picture, "PNG")
        source(f"{folder}/{number}.png", picture.getvalue())
        source(f"{folder}/{number}.json", json.dumps({"image": f"{number}.png", "label": [label]}))
    return f"memory://inputs/{folder}"


def fill(store):
    """Publish every kind of artifact, and give one name a log with a prune, a staged version and a rollback."""
    graph = feedmill.build_graph(source("edges", "a b 1\nb c 2\n"), store=store, name="graph")
    walks = feedmill.sample_walks(graph, walk_len=2, walks_per_node=1, store=store, name="walks")
    feedmill.train_embeddings(walks, dim=2, store=store, name="vectors")
    table = {"format": "slotted", "store": store, "name": "table"}
    feedmill.swap_params(source("base", "".join(f"{key} 1 {key} 0.5\n" for key in range(100))), **table)
    feedmill.swap_params(source("delta", "1 1 -1 -1\n"), deletes=source("gone", "2 1\n"), mode="delta", **table)
    clicks = source("clicks", "city,price\nrome,1\noslo,3\nrome,1\nrome,3\n")
    feedmill.encode_slots(clicks, spec=SPEC, store=store, name="slots", partition="2025-01-01")
    feedmill.augment_album(album_of("album", COLOURS), store=store, name="pixels")
    pictures = feedmill.augment_album(album_of("album", COLOURS), image_format="png", store=store, name="pictures")
    feedmill.shuffle_base64(pictures, nranks=3, store=store, name="ranks")
    for day, text in enumerate(["pruned", "served", "rolled back"], 1):
        publish_text(feedmill.Store(store.url, task_of(day=day)), "files", text)
    store.prune("files", keep=2, days=0)
    publish_text(store, "files", "staged", stage=True)
    store.rollback("files")
    fill_with_decisions(store, "decided")


def fill_with_decisions(store, name):
    """Give a name a pin, a rejection and a removal, in a log that is long enough to have an index."""
    publish_text(store, name, "pinned")
    store.pin(name)
    publish_text(store, name, "rejected", stage=True)
    store.reject(name, reason="why")
    removed = publish_text(store, name, "removed")
    publish_text(store, name, "promoted", stage=True)
    store.promote(name)
    store.remove(removed)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(FOLDER / f"{FORMAT}.tar.xz", "x:xz") as archive:
        fill(feedmill.Store(folder))
        archive.add(folder, "store", filter=anonymous)
