"""Commands that recognise images and objects."""

from __future__ import annotations

from typing import Any

import click

import streampca
from streampca_cli import option
from streampca_cli.option import COUNT, PATH, paths, store_command
from streampca_cli.output import Skips, counted, is_json, say, short, show_json, show_table

_N_CONFUSIONS_SHOWN = 3
_voters_option = option.count(1, "Neighbours that vote.")


@store_command(
    paths("images", "IMAGE"),
    option.choice(
        "--method", "neighbors subspace", "A vote of the nearest images, or one subspace a label."
    ),
    _voters_option,
    option.metric,
    option.space,
    option.typed(
        "-k",
        "K",
        COUNT,
        "Components of each label's subspace [default: 10], or for --space subspace.",
    ),
    option.within("Answer 'unknown' for any that is not this near."),
    option.typed(
        "--reject",
        "DISTANCE",
        click.FloatRange(0),
        "The same, by the distance that --json gives: under ssd, a sum of squares.",
    ),
    option.table("the labels"),
    option.force,
    reads=True,
    embeds=True,
)
def classify(archive: streampca.Archive, images: tuple[str, ...], **options: Any) -> None:
    """Give each image the label of the stored images most like it.

    \b
    Example:
      streampca classify faces.zarr new/ --metric correlation --within 0.3
    """
    from streampca.search.rms import distance_title, n_compared

    skips, rows, n_answered = Skips(), [], 0
    for verdict in archive.iter_classify(images, on_skip=skips, **options):
        n_answered += 1
        show_json([verdict])
        # Only a printed table has to be held, for its columns' widths.
        if not (is_json() or options["output"]):
            rows.append((short(verdict.query), verdict.label or "(unknown)", verdict.shown))
    if rows:
        show_table(rows, ("query", "label", distance_title(options["metric"])))
    if rows and options["metric"] == "ssd" and options["within"] is None:
        n_values = n_compared(archive.snapshot(), options["space"])
        say(
            f"To answer 'unknown' beyond an rms, give it to --within, or {n_values:,} times its "
            "square to --reject."
        )
    if options["output"] and n_answered:
        say(f"Wrote {options['output']}.")
    skips.finish(n_answered)


def _counts(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) for word in words):
        raise ValueError("Give counts of components with commas between them, such as 10,20,40.")
    return [int(word) for word in words]


@store_command(
    paths("sources", "SOURCE"),
    option.typed(
        "--labels",
        "FILE",
        click.Path(readable=False),
        "The true labels.  [default: each image's folder]",
    ),
    option.parsed(
        "-k",
        "K,K...",
        _counts,
        "Counts of components to try.  [default: 10, 20, 40 and the model's]",
    ),
    _voters_option,
    option.metric,
    reads=True,
    embeds=True,
)
def evaluate(archive: streampca.Archive, sources: tuple[str, ...], **options: Any) -> None:
    """Measure accuracy on labelled images, to choose k.

    \b
    Example:
      streampca evaluate faces.zarr test/ -k 10,20,40
    """
    skips = Skips()
    scores = archive.evaluate(sources, on_skip=skips, **options)
    show_json(scores)
    rows = []
    for score in scores:
        wrong = score.confusions[:_N_CONFUSIONS_SHOWN]
        confusions = ", ".join(f"{c.label} as {c.predicted} ({c.n_images:,})" for c in wrong)
        rows.append((score.space, score.k, f"{score.accuracy:.2%}", confusions or None))
    show_table(rows, ("space", "k", "accuracy", "commonest confusions"))
    first = scores[0]
    say(f"Tested {counted(first.n_images, 'image')}.")
    if first.n_unlabelled:
        say(f"Left out {counted(first.n_unlabelled, 'image')} with no label.")
    if first.n_in_archive:
        say(
            f"The archive already holds {counted(first.n_in_archive, 'test image')}, which makes "
            "the accuracy look better than it is."
        )
    skips.finish()


def _scales(text: str) -> tuple[float, float]:
    from streampca.recognition.locate.options import parse_scales

    return parse_scales(text)


@store_command(
    paths("scenes", "SCENE"),
    option.count(1, "Detections in each scene."),
    option.parsed(
        "--scales",
        "LOW:HIGH",
        _scales,
        "The objects' size against the stored size, such as 0.5:2.  [default: 1]",
        default="1",
    ),
    option.typed(
        "--draw", "DIR", PATH, "Write each scene with its boxes, and a heat map, in this folder."
    ),
    option.force,
    reads=True,
)
def locate(archive: streampca.Archive, draw: str | None, **options: Any) -> None:
    """Find objects like the stored images in larger pictures.

    \b
    Example:
      streampca locate faces.zarr party.jpg -n 5 --scales 0.5:2 --draw found/
    """
    skips = Skips()
    results = archive.locate(draw=draw, on_skip=skips, **options)

    def likeness(found: Any) -> tuple[str | None, str]:
        return "(clutter)" if found.is_clutter else found.label, short(found.name)

    rows = [
        (short(one.scene), d.x, d.y, d.width, d.height, d.score, *likeness(d))
        for one in results
        for d in one.detections
    ]
    show_json(results)
    if rows:
        show_table(rows, ("scene", "x", "y", "width", "height", "score", "label", "most like"))
    for one in results:
        if not one.detections:
            say(f"Nothing found in {short(one.scene)}: it is flat, or too small for --scales.")
        elif (best := one.detections[0]).is_clutter:
            say(
                f"The best box in {short(one.scene)} is no better than clutter: it scores "
                f"{best.score:.2f}, and chance gives up to {one.clutter_score:.2f} there."
            )
    if draw and results:
        say(f"Drew the boxes and heat maps in {draw}.")
    skips.finish(len(results))
