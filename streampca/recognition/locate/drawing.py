"""The pictures of `--draw`: a scene with its boxes, and its heat map."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streampca import pictures
from streampca.arrays import Array
from streampca.pictures.contact_sheets import in_ascii
from streampca.recipe import Recipe
from streampca.recognition.locate.boxes import Detection
from streampca.recognition.locate.features import Look
from streampca.recognition.locate.sweep import Tile
from streampca.store.output_paths import Folder

_MOST_PX = 1600  # A longer scene is drawn smaller,
_LEAST_PX = 480  # and a shorter one larger.
_BOX = "#00e676"
_RAMP = np.array([(0, 0, 8), (70, 16, 110), (185, 50, 85), (250, 145, 20), (255, 255, 190)])


def working_bytes(scene: Array) -> int:
    """For the heat, both pictures, and the float64 forms of a scene that is not 8-bit."""
    n_pixels = min(int(scene.shape[0] * scene.shape[1]), _MOST_PX**2)
    return n_pixels * (24 if scene.dtype == np.uint8 else 24 + 24 * min(int(scene.shape[2]), 3))


class Canvas:
    """Collects the scores of a scene (H, W, C), at the resolution at which it will be drawn."""

    def __init__(self, scene: Array, look: Look, recipe: Recipe, folder: Folder) -> None:
        self._look, self._recipe, self._folder = look, recipe, folder
        self._step = math.ceil(max(scene.shape[:2]) / _MOST_PX)
        self._zoom = math.ceil(_LEAST_PX / max(scene.shape[:2]))
        self._pixels = scene[:: self._step, :: self._step]
        self._heat = np.zeros(self._pixels.shape[:2], np.float32)

    def add(self, tile: Tile, scores: Array) -> None:
        """Each pixel keeps the best score of the windows that are centred on it."""
        pixels, windows = [], []
        sides = zip((tile.rows, tile.columns), (tile.down, tile.across), strict=True)
        for (run, axis), side in zip(sides, self._look.size[::-1], strict=True):
            # The pixel at which each window's share begins, and that at which the last one's ends.
            places = np.arange(run.start, run.stop + 1) + (side - 1) / 2
            edges = (places * axis.step / self._step).astype(int)
            shown = np.arange(edges[0], max(edges[-1], edges[-2] + 1))
            starts = np.searchsorted(edges[:-1], shown)
            # Where windows are denser than pixels, take the best. Otherwise repeat the last.
            missing = edges[np.minimum(starts, len(run) - 1)] != shown
            pixels.append(slice(shown[0], shown[-1] + 1))
            windows.append(starts - missing)
        best = np.maximum.reduceat(np.maximum.reduceat(scores, windows[0]), windows[1], axis=1)
        heat = self._heat[pixels[0], pixels[1]]
        np.maximum(heat, best[: heat.shape[0], : heat.shape[1]], out=heat)

    def write(self, detections: Sequence[Detection], name: str) -> tuple[str, ...]:
        """Write both pictures of the scene `name`. Returns where."""
        drawn = {"-boxes.png": self._boxes(detections), "-heat.png": self._heat_map()}
        return tuple(
            self._folder.add(pictures.encode(one), name, suffix) for suffix, one in drawn.items()
        )

    def _boxes(self, detections: Sequence[Detection]) -> Image.Image:
        picture = self._enlarged(pictures.displayable(self._pixels, self._recipe))
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
        for found in reversed(detections):  # The best goes on top.
            corners = (found.x, found.y, found.x + found.width, found.y + found.height)
            left, top, right, bottom = (value * self._zoom // self._step for value in corners)
            pen.rectangle((left, top, right, bottom), outline=_BOX, width=2)
            label = "(clutter)" if found.is_clutter else found.label or ""
            text = f"{found.score:.2f} {in_ascii(label)[:24]}".strip()
            width = font.getlength(text) + 4
            x, y = max(min(left, picture.width - width), 0), max(top - 17, 0)
            pen.rectangle((x, y, x + width, y + 17), _BOX)
            pen.text((x + 2, y), text, "black", font)
        return picture

    def _heat_map(self) -> Image.Image:
        """Black for no likeness, and nearly white for the scene's best score."""
        # Squared, so that the peaks stand out from the clutter.
        levels = np.square(self._heat / max(float(self._heat.max()), 1e-6)) * 255
        picture = Image.fromarray(levels.astype(np.uint8))
        stops = np.linspace(0, 255, len(_RAMP))
        palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _RAMP.T], 1)
        picture.putpalette(palette.astype(np.uint8).tobytes())
        return self._enlarged(picture)

    def _enlarged(self, picture: Image.Image) -> Image.Image:
        size = (picture.width * self._zoom, picture.height * self._zoom)
        return picture.resize(size, Image.Resampling.NEAREST).convert("RGB")
