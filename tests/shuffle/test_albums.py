import base64
import io
import json
import shutil

import pytest
from PIL import Image

import feedmill
from feedmill.errors import DataError
from tests.shuffle.rows import shuffle
from tests.support import SAMPLES, lines_of


def test_an_albums_classes_keep_their_numbers_as_it_grows(store, tmp_path):
    album = shutil.copytree(SAMPLES / "album", tmp_path / "album")

    def ranks(**settings):
        return shuffle(feedmill.augment_album(album, crop=32, image_format="png", store=store), store, **settings)

    before = ranks()
    assert ranks().version == before.version
    (album / "12.json").write_text('{"image": "pictures/1.jpg", "label": "ambr\\u00e9"}')
    (album / "14.json").write_text('{"image": "pictures/2.jpg", "label": " ambre\\u0301"}')
    after = ranks()
    assert json.loads((after.path / "_classes.json").read_text()) == ["coral", "gold", "orchid", "turquoise", "ambré"]
    assert set(lines_of(before)) < set(lines_of(after))
    assert {Image.open(io.BytesIO(base64.b64decode(line.split()[0]))).size for line in lines_of(after)} == {(32, 32)}
    (album / "13.json").write_text('{"image": "pictures/1.jpg", "label": ["a", "b"]}')
    with pytest.raises(DataError, match="record 13: expected one label, but found 2"):
        ranks()
    assert ranks(max_bad_rows=1).stats["rows"] == 14
    with pytest.raises(DataError, match="image_format"):
        shuffle(feedmill.augment_album(album, crop=32, store=store), store)
