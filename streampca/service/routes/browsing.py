"""The routes that describe the archive and its model, which the page is built on."""

from functools import partial
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import Field

from streampca.archive import Archive
from streampca.errors import InputError, StoreError
from streampca.report import scatter as scattering
from streampca.report.ends import ends
from streampca.report.preparation import preparation_of
from streampca.service import ids, schemas
from streampca.service.context import Reply, ThisService, in_lane
from streampca.service.limits import FAR, MAX_N, RefusedError
from streampca.service.replies import PICTURE_PX, as_json, as_png, problem, with_peak
from streampca.service.schemas import Count
from streampca.store import pixels
from streampca.store.displays import model_display, pixel_display

router = APIRouter()

Axis = Annotated[int, Query(ge=1, le=scattering.N_AXES)]
Cells = Annotated[int, Query(ge=1, le=32)]
Coordinate = Annotated[float, Field(ge=-FAR, le=FAR)]


@router.get("/health", response_model=schemas.Health, openapi_extra={"security": []})
async def health(service: ThisService) -> Response:
    """Whether the store's newest commit can be read. It needs no token."""
    try:
        await service.browsing.run(service.archive.snapshot)
    except StoreError:
        return problem(503, "The store cannot be read.")  # The cause would give its path away.
    return as_json({"status": "ok"})


@router.get("/api/info", response_model=schemas.Info)
async def info(service: ThisService) -> Response:
    """What `streampca info` gives, with this service's limits."""
    own = {"writable": service.writer is not None, "limits": vars(service.limits) | {"n": MAX_N}}

    def work(archive: Archive) -> Reply:
        snapshot = archive.snapshot()
        patches, span = None, None
        if snapshot.commit.recipe:
            patches, span = snapshot.recipe.patches, pixel_display(snapshot).span
        shown = {"commit": snapshot.commit.id, "patches": patches, "display_range": span}
        return archive.info().to_json() | own | shown

    return await service.answer(service.browsing, work, may_be_empty=True)


@router.get("/api/images", response_model=schemas.Images)
@in_lane("browsing")
def images(archive: Archive, start: Annotated[int, Query(ge=0)] = 0, n: Count = 100) -> Reply:
    """`n` images from the `start`-th on, in the order in which they were added."""
    snapshot, n_images = archive.snapshot(), len(archive)
    ranks = np.arange(min(start, n_images), min(start + n, n_images))
    listed = ids.described(snapshot, snapshot.live_positions(ranks))
    return {"n_images": n_images, "images": listed}


@router.get("/api/images/{id}/thumbnail", **schemas.picture())
@in_lane("browsing")
def thumbnail(
    archive: Archive,
    image_id: Annotated[str, Path(alias="id", pattern=ids.PATTERN)],
    size: Annotated[int, Query(ge=8, le=2048, description="The longest side.")] = PICTURE_PX,
) -> Response:
    """A stored image in 8 bits, made smaller if it is over `size`."""
    snapshot = archive.snapshot()
    (row,) = pixels.take(snapshot, [ids.position_of(snapshot, image_id)])
    picture = pixel_display(snapshot).picture(row)
    return as_png(picture, size, "private, max-age=3600, immutable")


@router.get("/api/model", response_model=schemas.Model)
@in_lane("browsing")
def model(archive: Archive) -> Reply:
    """What `streampca fit` gives, with each component's variance."""
    fitted, snapshot = archive.model, archive.snapshot()
    spare = fitted.spare_variance
    return fitted.to_json() | {
        "model_version": fitted.version,
        "explained_variance": fitted.explained_variance.tolist(),
        "total_variance": fitted.total_variance,
        "spare_variance": None if spare is None else spare.tolist(),
        "n_axes": scattering.n_axes(snapshot),
        "n_values": len(fitted.mean) - snapshot.commit.n_masked,
        "preparation": preparation_of(snapshot),
    }


@router.get("/api/model/mean", **schemas.picture())
@in_lane("browsing")
def mean(archive: Archive) -> Response:
    """The mean image."""
    return as_png(model_display(archive.snapshot()).picture(archive.model.mean_image))


@router.get("/api/model/components/{number}", **schemas.picture())
@in_lane("browsing")
def component(archive: Archive, number: Annotated[int, Path(ge=1)]) -> Response:
    """A basis image, counted from 1: blue below zero, red above it, and grey where masked."""
    fitted = archive.model
    if number > fitted.n_components:
        raise RefusedError(404, f"The model has only {fitted.n_components} components.")
    vector = fitted.transform.blanked(fitted.basis[number - 1])
    shown = model_display(archive.snapshot()).component(vector)
    return with_peak(as_png(shown.picture), shown.peak)


@router.get("/api/model/ends", response_model=schemas.Ends)
@in_lane("browsing")
def component_ends(archive: Archive) -> Reply:
    """The images that score lowest and highest on each of the first components."""
    snapshot, shares = archive.snapshot(), archive.model.explained_variance_ratio.tolist()
    described = partial(ids.described, snapshot)
    found = zip(ends(snapshot), shares, strict=False)
    return {
        "components": [
            {"share": share, "lowest": described(low), "highest": described(high)}
            for (low, high), share in found
        ]
    }


@router.get("/api/model/curve", **schemas.picture("image/svg+xml"))
@in_lane("browsing")
def curve(archive: Archive) -> Response:
    """The variances on a log scale, with any noise floor, and their cumulative share."""
    return Response(archive.model.scree_plot(), media_type="image/svg+xml")


@router.post("/api/synthesize", **schemas.picture())
@in_lane("browsing")
def synthesize(archive: Archive, code: Annotated[list[Coordinate], Body(embed=True)]) -> Response:
    """The image of a code, which may stop short of the last component."""
    fitted, display = archive.model, model_display(archive.snapshot())
    fitted.checked_k(len(code))
    with np.errstate(over="ignore"):  # A far code's inverse may be infinite, which shows as white.
        image = fitted.synthesise(np.array(code))
    return as_png(display.picture(image))


@router.get("/api/scatter", response_model=schemas.Scatter)
async def scatter(
    service: ThisService,
    x: Axis = 1,
    y: Axis = 2,
    box: Annotated[
        list[Coordinate] | None,
        Query(min_length=4, max_length=4, description="Left, bottom, right and top."),
    ] = None,
    columns: Cells = 16,
    rows: Cells = 9,
) -> Response:
    """A sample of the images in `box`, placed by components `x` and `y`."""
    bounds = (box[0], box[1], box[2], box[3]) if box else None
    if bounds and not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise InputError("The box's left must be below its right, and its bottom below its top.")

    def work(archive: Archive) -> Reply:
        snapshot, found = archive.snapshot(), archive.scatter((x - 1, y - 1), bounds)
        placed = zip(ids.described(snapshot, found.positions), found.points.tolist(), strict=True)
        points = [image | {"x": across, "y": up} for image, (across, up) in placed]
        return {
            "box": found.box,
            "n_inside": found.n_inside,
            "points": points,
            "shown": found.spread(columns, rows),
            "colors": scattering.label_colors(snapshot, (point["label"] for point in points)),
        }

    return await service.answer(service.browsing, work)
