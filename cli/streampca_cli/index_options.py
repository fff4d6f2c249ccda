"""The options that `index` shares with the commands that do a part of its work."""

import click

from streampca_cli import option
from streampca_cli.option import COUNT, PATH, stacked


def _size(text: str) -> tuple[int, int]:
    from streampca.recipe import parse_size

    return parse_size(text)


def _axes(text: str) -> str:
    from streampca.recipe import checked_axes

    return checked_axes(text)


def _k(text: str) -> float | str:
    from streampca.pca.options import AUTO, FitOptions

    if text == AUTO:
        return AUTO
    try:
        k: float = int(text)  # So that 1 is one component, and 1.0 all the variance.
    except ValueError:
        k = float(text)
    return FitOptions(k).k


INGEST = stacked(
    option.parsed(
        "--size",
        "WxH|native",
        lambda text: text if text == "native" else _size(text),
        "The size of a new store's images; native never resizes.  [default: their own if shared, "
        "but 64x64 for 8-bit pictures over 256x256]",
    ),
    option.typed("--bin", "N", COUNT, "Sum N x N pixels."),
    option.one_of("--color", "gray rgb", "Their colour.  [default: gray if all are]"),
    option.one_of(
        "--resize", "stretch crop pad", "How other shapes are fitted.  [default: stretch]"
    ),
    option.parsed("--patches", "WxH", _size, "Store tiles of this size instead of whole pictures."),
    option.typed("--stride", "S", COUNT, "Pixels between tiles.  [default: their size]"),
    option.parsed(
        "--axes",
        "SPEC",
        _axes,
        "A letter for each axis of an array or TIFF: n counts images, y and x are the picture, "
        "and c stays in the image.  [default: the file's own]",
    ),
    click.option(
        "--select",
        metavar="AXIS=I[:J]",
        multiple=True,
        help="Take part of an axis, such as c=1 or z=0:5. May be repeated.",
    ),
    option.typed(
        "--labels",
        "FILE",
        PATH,
        "A table of name and label, or one label a row.  [default: each image's folder]",
    ),
    option.typed(
        "--every",
        "N",
        COUNT,
        "Take every Nth image of a video or a stack.  [default: as before for each file, or 1]",
    ),
    option.flag("--videos", "Also read the videos that lie inside folders."),
    option.flag("--link", "Leave an array in its file instead of copying it."),
    option.flag("--compress", "Compress a new store, losslessly. Matching is slower."),
    option.typed(
        "--embed",
        "MODEL",
        str,
        "Compare images by a network's embeddings: dinov2, a Hugging Face model's name, or its "
        "folder. A store that exists reads its sources again.",
    ),
    option.device,
)
FIT = stacked(
    option.parsed(
        "-k",
        "K",
        _k,
        "Components, a share of the variance such as 0.9 or 1.0, or auto for those above the "
        "noise.  [default: as before, or 100]",
    ),
    option.typed(
        "--tol",
        "T",
        click.FloatRange(0, min_open=True),
        "The excess error wanted.  [default: as before, or 3e-4]",
    ),
    option.one_of(
        "--solver",
        "auto krylov tsqr",
        "For this fit only. tsqr is exact, and slow on large stores.  [default: auto]",
    ),
    option.typed("--seed", "S", click.IntRange(0), "For the solver's samples.  [default: 0]"),
    click.option(
        "--center/--no-center",
        default=None,
        help="Take out the mean image.  [default: as before, or --center]",
    ),
    option.one_of(
        "--transform",
        "none sqrt log anscombe light",
        "Applied to each image. anscombe evens out the noise of counts, and light takes out the "
        "lighting.  [default: as before, or none]",
    ),
    option.typed("--mask", "FILE|none", PATH, "A picture or array. Its zero pixels play no part."),
    option.typed(
        "--weights",
        "FILE|area|none",
        PATH,
        "Each pixel's weight in the variance. area is the cosine of the latitude.",
    ),
    click.option(
        "--standardize/--no-standardize", default=None, help="Give each pixel unit variance."
    ),
)
DRY_RUN = option.flag("--dry-run", "Show the fit's plan, and do nothing.")
NO_REFIT = click.option(
    "--no-refit",
    "refit",
    is_flag=True,
    flag_value=False,
    default=True,
    help="Put off the refit that a drifted model needs.",
)
UPDATE = stacked(
    option.typed(
        "--forget",
        "F",
        click.FloatRange(0, 1, min_open=True),
        "Multiply the weight of all earlier images by F.",
        default=1.0,
    ),
    option.flag("--reindex", "Encode every image in the new basis."),
    NO_REFIT,
)
