"""Seeded copies of photographs, and different pictures that look alike."""

import functools
import io
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

SAMPLES = (
    *("astronaut.png", "chelsea.png", "coffee.png", "camera.png", "rocket.jpg", "ihc.png"),
    *("motorcycle_left.png", "coins.png", "gravel.png", "grass.png", "hubble_deep_field.jpg"),
)
FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
CAPTION_STYLES = ("bar", "bare", "outlined")
NEAR_MISSES = ("one digit", "filled form", "burst", "arrival", "two captions", "time stamp", "pan")
font = functools.cache(ImageFont.load_default)


def sample(name):
    """One of the photographs that come with scikit-image."""
    return Image.open(Path(skimage.data.data_dir, name)).convert("RGB")


def tiles(photograph, size):
    """Crops that do not overlap, without those that show next to nothing.

    A crop is kept if neighbouring pixels of its 32x32 thumbnail differ by 3 levels on average.
    """
    width, height = size
    for top in range(0, photograph.height - height + 1, height):
        for left in range(0, photograph.width - width + 1, width):
            tile = photograph.crop((left, top, left + width, top + height))
            small = np.asarray(tile.convert("L").resize((32, 32), Image.Resampling.BOX), float)
            if np.mean([np.abs(np.diff(small, axis=axis)).mean() for axis in (0, 1)]) >= 3:
                yield tile


def photographs(size=(200, 150)):
    """Different pictures, cut from scikit-image's photographs: about 70 at this size."""
    return [tile for name in SAMPLES for tile in tiles(sample(name), size)]


def jpeg(picture, quality):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=int(quality))
    return file.getvalue()


def words(rng, n_words):
    letters = list("etaoinshrdlucmfwypbg")
    return " ".join("".join(rng.choice(letters, rng.integers(3, 8))) for _ in range(n_words))


def cropped(picture, rng):
    """Without 2 to 10% of its width and of its height, shared at random between the edges."""
    lost = rng.uniform(0.02, 0.1, 2) * picture.size
    start = lost * rng.random(2)
    return picture.crop(tuple(np.rint([*start, *(start + picture.size - lost)]).astype(int)))


def resized(picture, rng):
    size = np.rint(np.multiply(picture.size, rng.uniform(0.4, 1.25))).astype(int)
    return picture.resize(tuple(size), FILTERS[rng.integers(len(FILTERS))])


def brightened(picture, rng):
    return ImageEnhance.Brightness(picture).enhance(rng.uniform(0.7, 1.3))


def grey(picture, rng):
    return picture.convert("L").convert("RGB")


def mirrored(picture, rng):
    return ImageOps.mirror(picture)


def rotated(picture, rng):
    return picture.rotate(90 * rng.integers(1, 4), expand=True)


def bordered(picture, rng):
    width = round(rng.uniform(0.02, 0.1) * min(picture.size))
    return ImageOps.expand(picture, width, str(rng.choice(["white", "black", "gray"])))


def captioned(picture, rng, text=None):
    """With a line of text over its top or bottom: on a bar, bare, or outlined."""
    picture, (width, height) = picture.copy(), picture.size
    size = max(8, round(rng.uniform(0.05, 0.08) * min(width, height)))
    style, middle = rng.choice(CAPTION_STYLES), rng.choice([size, height - size, height - size])
    ink, ground = ("white", "black") if rng.random() < 0.7 else ("black", "white")
    draw = ImageDraw.Draw(picture)
    if style == "bar":
        draw.rectangle((0, middle - size, width, middle + size), ground)
    outline = {"stroke_width": max(1, size // 12), "stroke_fill": ground}
    outline = outline if style == "outlined" else {}
    draw.text((width / 2, middle), text or words(rng, 3), ink, font(size), "mm", **outline)
    return picture


# Each edit with its chance, in the order in which they are made.
EDITS = {
    brightened: 0.4,
    grey: 0.15,
    mirrored: 0.25,
    rotated: 0.25,
    captioned: 0.25,
    bordered: 0.25,
    resized: 0.7,
}


def edited(picture, rng):
    """The bytes of a JPEG of quality 30 to 90 after a random mix of edits, and their names."""
    edits = [edit for edit, chance in EDITS.items() if rng.random() < chance]
    picture = picture.convert("RGB")
    for edit in edits:
        picture = edit(picture, rng)
    return jpeg(picture, rng.integers(30, 91)), [edit.__name__ for edit in edits]


def pair(picture, rng, *, crop=False):
    """The bytes of an original and of its copy, and the edits. Either may be the crop."""
    sides = [picture, picture]
    if crop:
        sides[rng.integers(2)] = cropped(picture, rng)
    return jpeg(sides[0], 92), *edited(sides[1], rng)


def text_page(rng, size=(620, 800)):
    page = Image.new("L", size, 255)
    draw = ImageDraw.Draw(page)
    for top in range(60, size[1] - 70, 19):
        draw.text((55, top), words(rng, size[0] // 44), 0, font(12))
    return page


def invoice(number, total="1,280.00", customer="Harbour Supplies Ltd"):
    """One template. With `None` for a field, that is left blank."""
    page = _invoice_template().copy()
    draw = ImageDraw.Draw(page)
    for place, text in (((470, 92), number), ((60, 160), customer), ((480, 700), total)):
        draw.text(place, "" if text is None else str(text), 0, font(13))
    return page


@functools.cache
def _invoice_template():
    page = Image.new("L", (620, 800), 255)
    draw, rng = ImageDraw.Draw(page), np.random.default_rng(0)
    draw.text((60, 50), "INVOICE", 0, font(34))
    draw.rectangle((55, 220, 565, 246), 210)
    for place, text in (((400, 92), "Number"), ((60, 140), "Bill to"), ((400, 700), "Total")):
        draw.text(place, text, 0, font(13))
    for top in range(255, 660, 34):
        draw.text((62, top), words(rng, 4), 0, font(13))
        draw.text((490, top), f"{rng.uniform(10, 300):.2f}", 0, font(13))
        draw.line((55, top + 24, 565, top + 24), 120)
    return page


def screenshot(rng):
    """One mail program, with other messages in its list."""
    screen = Image.new("RGB", (800, 500), (246, 247, 249))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 800, 40), (40, 70, 130))
    draw.rectangle((0, 41, 170, 500), (222, 226, 233))
    draw.text((14, 10), "Mail", "white", font(17))
    for row, name in enumerate(("Inbox", "Drafts", "Sent", "Archive", "Bin")):
        draw.text((20, 60 + 30 * row), name, (30, 30, 30), font(13))
    n_new = rng.integers(1, 6)
    for row, top in enumerate(range(56, 480, 36)):
        text = words(rng if row < n_new else np.random.default_rng(row), 6)
        draw.text((190, top), text, (50, 50, 50), font(12))
        draw.line((180, top + 26, 790, top + 26), (215, 215, 215))
    return screen


def sky(rng, size=(480, 360)):
    """A blue gradient with a trace of haze, and a camera's noise."""
    zenith, horizon = rng.normal([[70, 120, 205], [170, 200, 235]], 5)
    share = np.linspace(0, 1, size[1])[:, None, None]
    haze = Image.fromarray(rng.normal(0, 2, (3, 4)).astype("f4")).resize(size)
    pixels = zenith + share * (horizon - zenith) + np.asarray(haze)[..., None]
    return _exposed(pixels, rng, 1.5)


def dark(photograph, rng):
    """A photograph that was given a twentieth to a tenth of the light it needed."""
    return _exposed(np.asarray(photograph) * rng.uniform(0.05, 0.1), rng, 2)


def _exposed(pixels, rng, noise):
    grain = rng.normal(0, noise, (*pixels.shape[:2], 1))
    return Image.fromarray(np.rint(pixels + grain).clip(0, 255).astype("u1"))


def lookalikes(rng, spare_photographs):
    """(kind, picture), all different: as many of each of five kinds as there are photographs.

    Two invoices in three differ from others only in their number, often by one digit.
    """
    for place, photograph in enumerate(spare_photographs):
        fields = {} if place % 3 else {"total": f"{rng.uniform(100, 999):.2f}"}
        yield "page", text_page(rng)
        yield "invoice", invoice(20300 + place, **fields)
        yield "screenshot", screenshot(rng)
        yield "sky", sky(rng)
        yield "dark", dark(photograph, rng)


def write(folder, pictures, seed, n_lookalikes=0):
    """Write "N-original.jpg" and "N-copy.jpg" or, for odd N, "N-crop.jpg"; and "KIND-N.*".

    The last `n_lookalikes` pictures go to make the dark ones. Files show the same picture only
    where their names start with the same number. Returns the edits of each copy, by its name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    n_copied, edits = len(pictures) - n_lookalikes, {}
    for number, picture in enumerate(pictures[:n_copied]):
        name = f"{number}-{'crop' if number % 2 else 'copy'}.jpg"
        rng = np.random.default_rng([seed, number])
        original, copy, edits[name] = pair(picture, rng, crop=number % 2)
        (folder / f"{number}-original.jpg").write_bytes(original)
        (folder / name).write_bytes(copy)
    others = lookalikes(np.random.default_rng(seed), pictures[n_copied:])
    for number, (kind, picture) in enumerate(others):
        is_lossless = kind not in ("sky", "dark") and number % 2
        picture.save(folder / f"{kind}-{number}.{'png' if is_lossless else 'jpg'}", quality=80)
    return edits


def with_walker(photograph, place, rng):
    """A noisy frame of a burst, with a figure a twelfth as tall at `place` of the way across."""
    frame, (width, height) = photograph.copy(), photograph.size
    x, y, size = place * width, 0.8 * height, height / 12
    behind = np.asarray(frame.convert("L").crop((x - size, y - size, x + size, y + size))).mean()
    shade = int(behind + (60 if behind < 128 else -60))
    ImageDraw.Draw(frame).ellipse(
        (x - size / 5, y - size / 2, x + size / 5, y + size / 2), (shade,) * 3
    )
    return _exposed(np.asarray(frame), rng, 1.5)


def near_miss(kind, photograph, rng):
    """Two different pictures that differ in one small place, or in where the camera points."""
    number, place = rng.integers(10**5, 10**6), rng.uniform(0.2, 0.7)
    if kind == "one digit":
        return invoice(number), invoice(number + rng.choice([1, 2, 3, 5]))
    if kind == "filled form":
        return invoice(number, total=words(rng, 2)), invoice(number, total=None)
    if kind == "burst":
        return with_walker(photograph, place, rng), with_walker(photograph, place + 0.03, rng)
    if kind == "arrival":
        return photograph, with_walker(photograph, place, rng)
    if kind == "two captions":
        return captioned(photograph, rng), captioned(photograph, rng)
    if kind == "time stamp":
        stamps = (f"2024-05-17 14:{10 + number % 48 + later}" for later in (0, 1))
        return tuple(captioned(photograph, np.random.default_rng(number), one) for one in stamps)
    width, height = photograph.size
    shift = round(0.06 * width)
    return tuple(photograph.crop((x, 0, x + width - shift, height)) for x in (0, shift))
