"""Album records to 224x224 pixels (resize to 256x256, orient, centre crop), in Arrow files."""

import json
import math
import random

from benchmarks.peers import THREADS, in_threads


def write_images(load, source, out, copies=1):
    import numpy as np
    import pyarrow as pa

    records = sorted(source.glob("*.json"), key=lambda path: int(path.stem))
    schema = pa.schema({"image": pa.list_(pa.uint8(), 224 * 224 * 3), "label": pa.list_(pa.string())})

    def write(part):
        pixels = np.empty((32, copies, 224, 224, 3), np.uint8)
        with pa.ipc.new_file(out / f"part-{part}.arrow", schema) as writer:
            for at in range(part * 32, len(records), THREADS * 32):
                rows = [json.loads(path.read_bytes()) for path in records[at : at + 32]]
                for place, row in enumerate(rows):
                    for copy, picture in enumerate(load(source.parent / row["image"])):
                        pixels[place, copy] = picture
                images = pa.FixedSizeListArray.from_arrays(pixels[: len(rows)].ravel(), 224 * 224 * 3)
                labels = [row["label"] for row in rows for _ in range(copies)]
                writer.write_batch(pa.record_batch([images, labels], schema=schema))

    in_threads(write, range(THREADS))


def load_with_pillow(file):
    """Antialiased, with DCT-scaled decoding."""
    import numpy as np
    from PIL import Image, ImageOps

    with Image.open(file) as image:
        image.draft("RGB", (256, 256))
        small = ImageOps.exif_transpose(image.resize((256, 256), Image.Resampling.BILINEAR))
    return np.asarray(small.crop((16, 16, 240, 240)))


def with_pillow(source, out):
    write_images(lambda path: [load_with_pillow(path)], source, out)


def with_opencv(source, out):
    """The fastest route, at lower quality: no antialiasing, and truncated files pass."""
    import cv2
    import numpy as np
    import simplejpeg

    cv2.setNumThreads(0)

    def load(path):
        data = path.read_bytes()
        short_side = min(simplejpeg.decode_jpeg_header(data)[:2])
        scale = next((flag for by, flag in ((8, 64), (4, 32), (2, 16)) if short_side // by >= 256), 0)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), scale | cv2.IMREAD_COLOR_RGB)
        return [cv2.resize(image, (256, 256))[16:240, 16:240]]

    write_images(load, source, out)


def copies_with_pillow(source, out):
    """The plain copy and three augmented ones from one decode. A copy's colours change in a single pass."""
    import numpy as np
    from PIL import Image, ImageOps

    bilinear, grey = Image.Resampling.BILINEAR, (0.299, 0.587, 0.114)

    def augmented(image, draws):
        side, stretch = math.sqrt(draws.uniform(0.6, 1)), math.sqrt((4 / 3) ** draws.uniform(-1, 1))
        width, height = image.width * min(1, side * stretch), image.height * min(1, side / stretch)
        x, y = draws.random() * (image.width - width), draws.random() * (image.height - height)
        copy = image.resize((224, 224), bilinear, box=(x, y, x + width, y + height))
        copy = ImageOps.mirror(copy) if draws.random() < 0.5 else copy
        brightness, contrast, saturation = (draws.uniform(0.8, 1.2) for _ in range(3))
        matrix = []
        for channel in range(3):
            mix = [saturation * (channel == other) + (1 - saturation) * grey[other] for other in range(3)]
            matrix += [brightness * contrast * share for share in mix] + [127.5 * (1 - contrast)]
        return copy.convert("RGB", tuple(matrix)).rotate(draws.uniform(-10, 10), bilinear)

    def load(path):
        with Image.open(path) as image:
            image.draft("RGB", (256, 256))
            ImageOps.exif_transpose(image, in_place=True)
            draws = random.Random(path.name)
            plain = image.resize((256, 256), bilinear).crop((16, 16, 240, 240))
            return [np.asarray(copy) for copy in (plain, *(augmented(image, draws) for _ in range(3)))]

    write_images(load, source, out, copies=4)
