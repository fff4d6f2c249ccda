"""The report: one HTML page with no script, which loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

import numpy as np
from PIL.Image import Image

from streampca import pictures
from streampca.arrays import Array
from streampca.errors import BudgetError
from streampca.ingest.known import with_counts
from streampca.ingest.tally import MAX_RECORDED
from streampca.maintenance.history import history
from streampca.pca.model import Model
from streampca.pictures import figures
from streampca.pictures.markup import Markup, data_url, img, table, tag
from streampca.ranges import seen
from streampca.recognition.copies.find import duplicates
from streampca.recognition.copies.records import Group
from streampca.recognition.outliers import outliers
from streampca.report import scatter, scores
from streampca.report.ends import ends
from streampca.report.preparation import preparation_of
from streampca.report.score_charts import charts_of
from streampca.report.summary import figures_of
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.search.sheet import comparison, stored_pictures
from streampca.sources import Part
from streampca.store import Snapshot, pixels, vectors
from streampca.store.displays import model_display, pixel_display
from streampca.store.long_rows import held_bytes
from streampca.store.models import load_model

_N_BASIS, _N_EXAMPLES, _N_STEPS, _N_OUTLIERS, _N_GROUPS, _N_MEMBERS = 23, 4, 7, 16, 24, 4
_N_SKIPPED = 200
_WIDTH, _HEIGHT, _CELL, _SIDE = 960, 576, 64, 38  # Of the scatter, its grid and its thumbnails.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render(snapshot: Snapshot, compute: Compute) -> str:
    """The whole page. Without a model, it has the sections that need none."""
    if not snapshot.n_images:
        raise snapshot.empty()
    stored = snapshot.commit.model
    # The model and the index's basis, batches of rows, and a reconstruction's float64 forms.
    n_bytes = 2 * held_bytes(snapshot.store, stored and stored.basis) + 40 * (
        MB + snapshot.recipe.n_values
    )
    compute.allow("Writing the report", lambda _: n_bytes)
    model = load_model(snapshot) if stored else None
    title = snapshot.store.name.rpartition("/")[2]
    style = resources.files("streampca.report").joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"{title}: streampca report"),
        tag("style", Markup(style)),
    )
    shown = figures_of(snapshot) | (model.figures() if model else {})
    top = tag(
        "header",
        tag("h1", title),
        tag("p", f"{snapshot.store.name}, as of {snapshot.commit.time}"),
        tag("dl", *(tag("div", tag("dt", k), tag("dd", v)) for k, v in shown.items())),
    )
    sections = (
        tag("section", tag("h2", name), body) for name, body in _sections(snapshot, model, compute)
    )
    body = tag("body", top, tag("main", *sections))
    return "<!doctype html>\n" + tag("html", head, body, lang="en")


def _sections(
    snapshot: Snapshot, model: Model | None, compute: Compute
) -> Iterator[tuple[str, Markup]]:
    if model:
        yield "Preparation", _preparation(snapshot)
        if is_embedded := snapshot.recipe.embedding is not None:
            yield "Components", _ends(snapshot, model)
        else:
            yield "Mean and components", _basis(snapshot, model)
        both = tag("div", model.scree_plot(), _accuracy(snapshot, model), class_="beside")
        yield "Variance and accuracy", both
        if scores.scores_bytes(snapshot) > compute.local.room_bytes:
            yield "Scores", tag("p", "Putting so many images in order needs a larger --memory.")
        elif found := scores.scores_of(snapshot, model, compute):
            yield "Scores", charts_of(found).as_html()
        if not is_embedded:
            yield "Reconstructions", _reconstructions(snapshot, model)
        yield "Scatter", _scatter(snapshot)
        yield "Outliers", _outliers(snapshot, model, compute)
    else:
        yield "Model", tag("p", "There is no model yet. Run ", tag("code", "streampca fit"), ".")
    yield "Duplicates", _duplicates(snapshot, compute)
    yield "Skipped files", _skipped_files(snapshot)


def _preparation(snapshot: Snapshot) -> Markup:
    said = " ".join(preparation_of(snapshot)) or "The model is of the pixels as they are stored."
    if snapshot.recipe.embedding:
        said += " The model is of those embeddings, from which no picture can be reconstructed."
    elif vectors.is_transformed(snapshot):
        said += " Components, variances, scores and residuals are those of the prepared values."
    display = pixel_display(snapshot)
    if display.is_south_first:
        said += " Pictures are turned over, to put north at the top."
    if display.span:
        said += " Pictures with no scale of their own run from {:.4g} to {:.4g}.".format(
            *display.span
        )
    return tag("p", said)


def _basis(snapshot: Snapshot, model: Model) -> Markup:
    note = "Each component has length 1, and is given with its share of the variance."
    if snapshot.recipe.size and np.isnan(model.mean_image).any():
        note += " Masked pixels are grey in components, and sand-coloured in images."
    return tag("div", tag("p", note), model.basis_figures(model_display(snapshot), _N_BASIS))


def _ends(snapshot: Snapshot, model: Model) -> Markup:
    rows = []
    for number, (both, share) in enumerate(
        zip(ends(snapshot), model.explained_variance_ratio, strict=False), 1
    ):
        low, high = (_gallery(_stored_tiles(snapshot, end.tolist())) for end in both)
        rows += [
            tag("h3", f"Component {number} \u00b7 {share:.1%}"),
            tag("div", low, high, class_="ends"),
        ]
    note = "The images that score lowest on each component, and then those that score highest."
    return tag("div", tag("p", note), *rows)


def _stored_tiles(
    snapshot: Snapshot, positions: list[int], *notes: Sequence[str]
) -> Iterator[Markup]:
    """Each of `notes` is a line under every picture, before its label."""
    shown = zip(
        stored_pictures(snapshot, positions), snapshot.describe(positions), *notes, strict=True
    )
    for picture, one, *lines in shown:
        yield _tile(picture, _short_name(one.name), *lines, one.label or "", title=one.name)


def _accuracy(snapshot: Snapshot, model: Model) -> Markup:
    tol = snapshot.commit.target["tol"]
    verdict = "within" if model.estimated_error <= tol else "above"
    rows = [
        (
            "Excess error",
            f"{model.estimated_error:.2g}",
            "How much more the squared reconstruction error is than with the best possible "
            f"{model.n_components} components, as a share. It is {verdict} the tolerance, {tol:g}.",
        ),
        (
            "Variance error",
            f"{model.estimated_variance_error:.2g}",
            "The largest relative error among the components' variances.",
        ),
    ]
    if model.noise_floor is not None:
        n_above = np.count_nonzero(model.explained_variance > model.noise_floor)
        meaning = (
            "The variance that noise alone would give its first component. "
            f"{n_above} of the {model.n_components} components are above it."
        )
        rows.append(("Noise floor", f"{model.noise_floor:.3g}", meaning))
    return table(("Measure", "Estimate", "Meaning"), rows)


def _reconstructions(snapshot: Snapshot, model: Model) -> Markup:
    n_images = snapshot.n_images
    count = min(n_images, _N_EXAMPLES)
    positions = snapshot.live_positions((2 * np.arange(count) + 1) * n_images // (2 * count))
    ks = np.unique(np.geomspace(1, model.n_components, _N_STEPS).round().astype(int)).tolist()
    lines = []
    for position, image in zip(positions.tolist(), snapshot.describe(positions), strict=True):
        rows = pixels.take(snapshot, [position])
        code, own = model.analyse(model.vectors(rows))[0][0], model.comparable(rows)[0]
        display = model_display(snapshot)._replace(span=None).fitted(own)
        tiles = []
        for k in ks:
            rebuilt = model.synthesise(code[:k]).ravel()
            note = f"RMS error {_rms(own - rebuilt):.3g}"
            tiles.append(_tile(display.picture(rebuilt), f"k = {k}", note))
        title = "Original" if model.transform.has_inverse else "Contrast"
        tiles.append(_tile(display.picture(own), title))
        scale = " from {:.4g} to {:.4g}".format(*display.span) if display.span else ""
        lines += [tag("h3", _short_name(image.name), scale and f", shown{scale}"), _gallery(tiles)]
    return tag("div", *lines, class_="steps")


def _rms(differences: Array) -> float:
    """Over the values that are neither masked nor missing."""
    values = seen(differences)
    return float(np.linalg.norm(values / np.sqrt(values.size)))


def _scatter(snapshot: Snapshot) -> Markup:
    """The first two components. Dots are coloured by label."""
    found = scatter.sample(snapshot, (0, min(1, scatter.n_axes(snapshot) - 1)))
    images = snapshot.describe(found.positions)
    places = (found.shares() * (_WIDTH, _HEIGHT)).round().astype(int).tolist()
    colors = scatter.label_colors(snapshot, (image.label for image in images))
    dots = (
        tag("circle", cx=x, cy=y, r=3, fill=colors.get(image.label or "", "#8a909c"))
        for (x, y), image in zip(places, images, strict=True)
    )
    shown = found.spread(_WIDTH // _CELL, _HEIGHT // _CELL)
    stored = stored_pictures(snapshot, found.positions[shown].tolist())
    thumbnails = (
        tag(
            "image",
            tag("title", images[i].name),
            href=data_url(pictures.encode(picture, 2 * _SIDE)),
            x=places[i][0] - _SIDE // 2,
            y=places[i][1] - _SIDE // 2,
            width=_SIDE,
            height=_SIDE,
        )
        for i, picture in zip(shown, stored, strict=True)
    )
    chart = tag(
        "svg",
        tag("g", *dots, opacity=0.6),
        *thumbnails,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The images placed by their first two components",
        class_="scatter",
    )
    listed, n_more = [*colors.items()][: scatter.N_IN_LEGEND], len(colors) - scatter.N_IN_LEGEND
    more = tag("span", f"and {n_more:,} rarer labels") if n_more > 0 else None
    keys = (tag("span", tag("i", style=f"background:{c}"), label) for label, c in listed)
    note = f"{len(images):,} of {found.n_inside:,} images. Component 1 runs across, and 2 upwards."
    return tag("div", tag("p", note), chart, tag("p", *keys, more, class_="legend"))


def _outliers(snapshot: Snapshot, model: Model, compute: Compute) -> Markup:
    found, shown = outliers(snapshot, compute, n=_N_OUTLIERS), []
    reasons = [one.reason or f"score {one.score:.3g}" for one in found]
    if snapshot.recipe.embedding:
        tiles = _stored_tiles(snapshot, [one.position for one in found], reasons)
        return tag("div", tag("p", "The images that belong least."), _gallery(tiles))
    for one, reason in zip(found, reasons, strict=True):
        display, image, rebuilt = comparison(snapshot, model, one.position)
        three = (
            figures.plain(image, display, "Image"),
            figures.plain(rebuilt, display, "Reconstruction"),
            figures.signed(display.difference(image - rebuilt), display, "Difference"),
        )
        name = tag("bdi", _short_name(one.name), title=one.name)
        heading = tag("h3", name, " \u00b7 ", reason)
        shown.append(tag("div", heading, tag("div", *three, class_="three")))
    note = "The images that belong least. Red is above the reconstruction."
    return tag("div", tag("p", note), tag("div", *shown, class_="groups wide"))


def _duplicates(snapshot: Snapshot, compute: Compute) -> Markup:
    try:
        groups = duplicates(snapshot, compute)
    except BudgetError as error:  # The other sections are still worth having.
        return tag("p", str(error))
    if not groups:
        return tag("p", "No image is a copy of another.")
    note = (
        f"{sum(len(group.names) for group in groups):,} images have copies. The largest groups, "
        f"{min(len(groups), _N_GROUPS)} of {len(groups):,}, each with the one to keep first:"
    )
    shown = (_group(snapshot, group) for group in groups[:_N_GROUPS])
    return tag("div", tag("p", note), tag("div", *shown, class_="groups"))


def _group(snapshot: Snapshot, group: Group) -> Markup:
    members = group.members[:_N_MEMBERS]
    roles = [f"{group.role(place)} {member.size}" for place, member in enumerate(members)]
    tiles = _stored_tiles(snapshot, list(group.positions[:_N_MEMBERS]), roles)
    return tag("div", tag("h3", f"{len(group.names):,} images"), _gallery(tiles))


def _skipped_files(snapshot: Snapshot) -> Markup:
    """The files that ingests could not read: each once, with its latest reason, newest first."""
    reasons: dict[str, tuple[str, str]] = {}
    is_cut = False
    for version in reversed(history(snapshot.store)[: snapshot.commit.version]):
        listed = version.summary.get("skipped", [])
        is_cut |= version.summary.get("n_skipped", 0) > len(listed)
        for one in listed:
            reasons.setdefault(one["name"], (one["reason"], version.time[:10]))
    if not reasons:
        return tag("p", "The log records no skipped file.")
    parts = (Part(name, 0, "image", 0) for name in list(reasons)[:_N_SKIPPED])
    rows = [
        (part.name, *reasons[part.name], "yes" if n_stored else "no")
        for part, n_stored, _ in with_counts(snapshot, parts)
    ]
    note = f"{len(rows):,} of the {len(reasons):,} in the log."
    if is_cut:
        note += f" There were more: one commit records at most {MAX_RECORDED}."
    return tag("div", tag("p", note), table(("File", "Reason", "Date", "In the store now"), rows))


def _tile(picture: Image, caption: str, *notes: str, title: str | None = None) -> Markup:
    lines = tag("figcaption", tag("b", tag("bdi", caption)), *(tag("span", note) for note in notes))
    return tag("figure", img(picture, title or caption, title=title or caption), lines)


def _gallery(tiles: Iterable[Markup]) -> Markup:
    return tag("div", *tiles, class_="gallery")


def _short_name(name: str) -> str:
    """The last folder and the file, which is what tells images apart."""
    return "/".join(name.split("/")[-2:])
