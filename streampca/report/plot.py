"""The scatter, drawn for the report."""

from streampca.pictures.markup import Markup, tag
from streampca.pictures.thumbnails import data_url, png
from streampca.report import scatter
from streampca.search.sheet import stored_pictures
from streampca.store import Snapshot

_WIDTH, _HEIGHT, _CELL, _SIDE = 960, 576, 64, 38


def scatter_plot(snapshot: Snapshot) -> Markup:
    """The first two components. Dots are coloured by label where there are few labels."""
    found = scatter.sample(snapshot, (0, min(1, scatter.n_axes(snapshot) - 1)))
    images = snapshot.describe(found.positions)
    places = (found.shares() * (_WIDTH, _HEIGHT)).round().astype(int).tolist()
    colors = scatter.label_colors(image.label for image in images)
    dots = (
        tag("circle", cx=x, cy=y, r=3, fill=colors.get(image.label or "", "#8a909c"))
        for (x, y), image in zip(places, images, strict=True)
    )
    shown = found.spread(_WIDTH // _CELL, _HEIGHT // _CELL)
    pictures = stored_pictures(snapshot, found.positions[shown].tolist())
    thumbnails = (
        tag(
            "image",
            tag("title", images[i].name),
            href=data_url(png(picture, 2 * _SIDE)),
            x=places[i][0] - _SIDE // 2,
            y=places[i][1] - _SIDE // 2,
            width=_SIDE,
            height=_SIDE,
        )
        for i, picture in zip(shown, pictures, strict=True)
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
    keys = (tag("span", tag("i", style=f"background:{c}"), label) for label, c in colors.items())
    note = f"{len(images):,} of {found.n_inside:,} images. Component 1 runs across, and 2 upwards."
    return tag("div", tag("p", note), chart, tag("p", *keys, class_="legend"))
