import json

import pytest
from PIL import Image

from tests.album.support import encoded


@pytest.fixture
def album(write, tmp_path):
    """Make an album of records with these fields, each with the same picture of 200x100."""

    def album(*records):
        write("album/picture.png", encoded(Image.new("RGB", (200, 100), "red")))
        for number, fields in enumerate(records):
            write(f"album/records/{number}.json", json.dumps({"image": "picture.png", **fields}))
        return tmp_path / "album" / "records"

    return album
