"""Prints, for each photo of a folder, the cosine of feedmill's embedding with that from the model's own processor.

It runs in PyTorch's environment. Its arguments are the model's name, the folder and a store.
"""

import json
import sys
from pathlib import Path

import pyarrow.parquet as pq
import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModel

import feedmill

name, folder, store = sys.argv[1:]
model = AutoModel.from_pretrained(name).eval()
processor = AutoImageProcessor.from_pretrained(name)


@torch.no_grad()
def embed(pictures):
    return {"_embedding": model(torch.as_tensor(pictures)).pooler_output.flatten(1)}


artifact = feedmill.augment_album(
    folder,
    resize=256,
    crop=224,
    resample="bicubic",
    rounding="transformers",
    fix_colours=False,
    mean=[0.485, 0.456, 0.406],
    std=[0.229, 0.224, 0.225],
    layout="chw",
    image_format="none",
    annotate=embed,
    store=store,
)
cosines = {}
for row in pq.read_table(artifact.uri).to_pylist():
    photo = ImageOps.exif_transpose(Image.open(Path(folder, row["id"])))
    (expected,) = embed(processor(photo, return_tensors="pt")["pixel_values"])["_embedding"]
    cosines[row["id"]] = torch.cosine_similarity(torch.tensor(row["_embedding"]), expected, dim=0).item()
print(json.dumps(cosines))
