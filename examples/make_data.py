"""Make up pictures of shapes and a click log, and prepare both for the two trainers in $FEEDMILL_STORE."""

import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import feedmill

CLICK_SPEC = {
    "slots": [
        {"name": "label", "columns": ["clicked"], "dense": True},
        {"name": "user", "hash": {"modulus": 10_000}},
        {"name": "item", "vocabulary": {}},
        {"name": "tags", "split": "|", "vocabulary": {}, "pad": 2},
        {"name": "price", "type": "float", "standardise": True},
    ]
}


def draw_shapes(folder: Path, count: int) -> None:
    """Write a folder of pictures for each shape."""
    for number in range(count):
        shape = random.choice(["disc", "ring", "stripe"])
        picture = Image.new("RGB", (48, 48), tuple(random.randrange(90) for _ in range(3)))
        colour = tuple(random.randrange(160, 256) for _ in range(3))
        x = random.randrange(4, 20)
        y = random.randrange(4, 20)
        draw = ImageDraw.Draw(picture)
        if shape == "stripe":
            draw.rectangle((0, y + 8, 48, y + 14), colour)
        else:
            draw.ellipse((x, y, x + 24, y + 24), colour if shape == "disc" else None, colour, width=2)
        (folder / shape).mkdir(parents=True, exist_ok=True)
        picture.save(folder / shape / f"{number}.png")


def write_clicks(path: Path, count: int) -> None:
    """Write a log in which people click on even items, on cheap ones and on sales."""
    lines = ["clicked,user,item,tags,price"]
    for _ in range(count):
        item = random.randrange(200)
        tags = random.sample(["sale", "new", "red", "blue"], random.randrange(3))
        price = random.uniform(1, 100)
        appeal = 2 * (item % 2 == 0) + 2 * ("sale" in tags) - price / 30
        clicked = int(appeal + random.gauss(0, 1) > 0)
        lines.append(f"{clicked},u{random.randrange(500)},i{item},{'|'.join(tags)},{price:.2f}")
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        shapes = Path(temporary, "shapes")
        draw_shapes(shapes, 2000)
        print(feedmill.augment_album(shapes, image_format="jpeg", holdout=0.1, name="shapes"))

        log = Path(temporary, "clicks.csv")
        write_clicks(log, 50_000)
        slots = feedmill.encode_slots(log, spec=CLICK_SPEC, name="click_slots")
        print(feedmill.shuffle_base64(slots, holdout=0.1, name="clicks"))
