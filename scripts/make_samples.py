"""Makes the synthetic inputs in include/samples, which the DAGs read until they are given real ones."""

import json
import random
import shutil
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw

SAMPLES = Path(__file__).parents[1] / "include" / "samples"


def write_edges(path: Path, rng: random.Random) -> None:
    """Six communities of 50 nodes, with nine edges in ten inside a community."""
    lines = ["source\ttarget"]
    for node in range(300):
        for _ in range(4):
            other = node // 50 * 50 + rng.randrange(50) if rng.random() < 0.9 else rng.randrange(300)
            lines += [f"{node}\t{other}"] * (other != node)
    path.write_text("\n".join(lines) + "\n")


def write_clicks(path: Path, rng: random.Random) -> None:
    """Rows in Criteo's shape: a label, 13 counts and 26 hashed categories, with blanks."""
    lines = []
    for _ in range(200):
        counts = [str(int(rng.expovariate(0.1))) for _ in range(13)]
        categories = [f"{random.Random(100 * column + rng.randrange(20)).getrandbits(32):08x}" for column in range(26)]
        cells = ["" if rng.random() < 0.15 else cell for cell in counts + categories]
        lines.append("\t".join([str(int(rng.random() < 0.25)), *cells]))
    path.write_text("\n".join(lines) + "\n")


def write_album(folder: Path, rng: random.Random) -> None:
    """Drawn faces in four colours, some of them stored on their side as a phone would."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "pictures").mkdir(parents=True)
    for number in range(12):
        colour = ("gold", "coral", "orchid", "turquoise")[number % 4]
        picture = Image.new("RGB", (200, 150), tuple(rng.randrange(40, 120) for _ in range(3)))
        x, y = rng.randrange(90, 110), rng.randrange(65, 85)
        draw = ImageDraw.Draw(picture)
        draw.ellipse((x - 40, y - 48, x + 40, y + 48), colour)
        for eye in (-16, 16):
            draw.circle((x + eye, y - 12), 5, "black")
        draw.arc((x - 22, y - 4, x + 22, y + 28), 20, 160, "black", 3)
        exif = Image.Exif()
        if number % 3 == 0:
            picture, exif[ExifTags.Base.Orientation] = picture.transpose(Image.Transpose.ROTATE_90), 6
        picture.save(folder / "pictures" / f"{number}.jpg", quality=80, exif=exif)
        record = {"image": f"pictures/{number}.jpg", "label": [colour]}
        (folder / f"{number}.json").write_text(json.dumps(record) + "\n")


def write_trainer(folder: Path, rng: random.Random) -> None:
    """A Paddle parameter server's base and two patches, with their donefiles. Rare keys have no embedx."""
    shutil.rmtree(folder, ignore_errors=True)
    feasigns, base_id = [rng.getrandbits(64) for _ in range(60)], 1735689600
    for number, keys in enumerate([feasigns[:48], feasigns[40:54], feasigns[50:]]):
        place = f"20250101/{f'delta-{number}' if number else 'base'}/000"
        lines = []
        for feasign in keys:
            shows = rng.randint(1, 40)
            weights = [f"{rng.gauss(0, 0.1):.6g}" for _ in range(9)]
            embedx = [*weights[1:], 0.25] if shows >= 10 else []
            row = [feasign, rng.randrange(26), 0, 1.5, shows, shows // 8, weights[0], 0.5, *embedx]
            lines.append(" ".join(map(str, row)) + "\n")
        (folder / place).mkdir(parents=True)
        (folder / place / "part-000-00000").write_text("".join(lines))
        done = {"id": str(base_id + 600 * number), "key": str(base_id), "input": f"output/{place}"}
        with (folder / f"xbox_{'patch' if number else 'base'}_done.txt").open("a") as donefile:
            donefile.write(json.dumps(done) + "\n")


if __name__ == "__main__":
    write_edges(SAMPLES / "edges.tsv", random.Random(1))
    write_clicks(SAMPLES / "clicks.tsv", random.Random(2))
    write_album(SAMPLES / "album", random.Random(3))
    write_trainer(SAMPLES / "trainer", random.Random(4))
