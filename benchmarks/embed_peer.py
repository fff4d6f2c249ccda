"""DINOv2 as `transformers` runs it: embed_peer.py loop|bare FOLDER N prints images a second."""

import os
import sys
import time
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModel

MODEL, BATCH = "facebook/dinov2-small", 16


def usual_loop():
    """A function from files to their unit vectors, in float32."""
    processor, model = AutoImageProcessor.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)

    @torch.inference_mode()
    def embed(paths, batch=BATCH):
        blocks = []
        for first in range(0, len(paths), batch):
            opened = map(Image.open, paths[first : first + batch])
            pictures = [ImageOps.exif_transpose(picture).convert("RGB") for picture in opened]
            pooled = model(**processor(pictures, return_tensors="pt")).pooler_output
            blocks.append(torch.nn.functional.normalize(pooled).numpy())
        return np.concatenate(blocks)

    return embed


def bare():
    """The network alone, wholly in bfloat16, on as many ready pictures as there are files."""
    model = torch.inference_mode()(AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16))
    batch = torch.randn(BATCH, 3, 224, 224, dtype=torch.bfloat16)
    return lambda paths: [model(batch[: len(paths) - at]) for at in range(0, len(paths), BATCH)]


if __name__ == "__main__":
    way, folder, n_images = sys.argv[1:]
    every = sorted(Path(folder).iterdir())
    paths = every[:: len(every) // int(n_images)][: int(n_images)]
    embed = usual_loop() if way == "loop" else bare()
    embed(paths[:BATCH])
    began_s = time.perf_counter()
    embed(paths)
    print(len(paths) / (time.perf_counter() - began_s))
