import base64
import random

import feedmill


def shuffle(source, store, **settings):
    return feedmill.shuffle_base64(source, store=store, **settings)


def random_rows(count, seed=0, longest=200, classes=7):
    rng = random.Random(seed)
    return [
        (base64.b64encode(b"%d:" % row + rng.randbytes(rng.randrange(longest))), b"%d" % (row % classes))
        for row in range(count)
    ]


def label_first(rows):
    return b"".join(b"%s\t%s\n" % (label, body) for body, label in rows)


def held_lines(artifact):
    folder = artifact.path / "_holdout"
    names = (folder / "file_list.txt").read_text().splitlines()
    return [line for name in names for line in (folder / name).read_bytes().splitlines()]


def all_files(artifact):
    return {file.path: artifact.read(file.path) for file in artifact.manifest.files}
