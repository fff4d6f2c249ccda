"""The routes that take an image: the commands' questions."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response, UploadFile

from streampca import pictures, sources
from streampca.archive import Archive, Decoded
from streampca.pictures.markup import data_url
from streampca.search.options import AsStored, MetricName, Question, Space, query_checks
from streampca.service import ids, schemas
from streampca.service.context import Reply, ThisService, in_lane
from streampca.service.limits import MAX_LABEL_CHARS, MAX_N, MAX_WINDOWS
from streampca.service.replies import as_png, with_peak
from streampca.service.schemas import Count
from streampca.service.subject import ThisSubject
from streampca.store.displays import model_display, pixel_display

router = APIRouter()


def _nested(name: str, replies: Iterable[Reply]) -> Reply:
    """The first row's reply, with those of any further rows inside it."""
    first, *others = replies
    if not others:
        return first | {"query": name}
    named = [reply | {"query": f"{name}#{i}"} for i, reply in enumerate(others, 1)]
    return first | {"query": f"{name}#0", "others": named}


Within = Annotated[
    float | None, Query(ge=0, description="The greatest `rms`, or `distance` where there is none.")
]
_MAX_FOLDER_CHARS = 4096


@router.post("/api/match", response_model=schemas.Matches)
@in_lane("queries")
def match(
    archive: Archive,
    subject: ThisSubject,
    n: Count = 5,
    metric: MetricName = "ssd",
    space: Space = "full",
    label: Annotated[str | None, Query(max_length=MAX_LABEL_CHARS)] = None,
    under: Annotated[
        str | None,
        Query(max_length=_MAX_FOLDER_CHARS, description="A folder, as the stored names spell it."),
    ] = None,
    within: Within = None,
    others: Annotated[bool, Query(description="Leave out the image `stored` itself.")] = False,
) -> Reply:
    """The `n` nearest that pass the filters. The answer is exact, unless `space` is `subspace`."""
    any_units = Question(n, metric, space).ignores_gain
    query = subject.itself(archive) if others else subject.decoded(archive, n, any_units=any_units)
    found = archive.match(
        query,
        n,
        metric=metric,
        space=space,
        label=label,
        under=None if under is None else AsStored(under),
        within=within,
        others=others,
    )
    replies = (
        one.to_json() | {"matches": ids.with_ids(archive.snapshot(), one.matches)} for one in found
    )
    return _nested(query.name if isinstance(query, Decoded) else found[0].query, replies)


@router.post("/api/project", response_model=schemas.Projection)
@in_lane("queries")
def project(archive: Archive, subject: ThisSubject, whiten: bool = False) -> Reply:
    """The image's code in the model, and the sum of squares that it leaves."""
    query = subject.decoded(archive, 1 + archive.model.n_components // 8)
    return _nested(query.name, (one.to_json() for one in archive.project(query, whiten=whiten)))


@router.post(
    "/api/reconstruct",
    response_model=schemas.Reconstruction,
    responses=schemas.picture()["responses"],
)
@in_lane("queries")
def reconstruct(
    archive: Archive,
    request: Request,
    subject: ThisSubject,
    k: Annotated[int | None, Query(ge=0)] = None,
    residual: Annotated[bool, Query(description="Show the image less its reconstruction.")] = False,
) -> Reply | Response:
    """The image from its first `k` components. With `Accept: image/png`, the picture alone."""
    display = model_display(archive.snapshot())
    query = subject.decoded(archive, 1 + display.recipe.n_values // 200)
    replies = []
    for row, one in zip(query.pixels, archive.iter_reconstruct(query, k=k), strict=True):
        assert one.pixels is not None
        scale = {}
        if residual:
            own = archive.model.comparable(row.reshape(1, -1))
            picture, scale["peak"], _ = display.difference(own - one.pixels.ravel())
        else:
            picture = display.picture(one.pixels)
        data = pictures.encode(picture)
        if request.headers.get("accept", "").startswith("image/png"):
            alone = Response(data, media_type="image/png")
            return with_peak(alone, **scale) if residual else alone
        replies.append({"residual": one.residual, "image": data_url(data), **scale})
    return _nested(query.name, replies)


@router.post("/api/preview", **schemas.picture())
@in_lane("queries")
def preview(archive: Archive, subject: ThisSubject) -> Response:
    """The image as the store would hold it: resized, and in the store's colour."""
    pixels = subject.decoded(archive).pixels[0]
    return as_png(pixel_display(archive.snapshot()).picture(pixels))


@router.post("/api/classify", response_model=schemas.Verdict)
async def classify(
    service: ThisService,
    subject: ThisSubject,
    method: Literal["neighbors", "subspace"] = "neighbors",
    n: Count = 1,
    metric: MetricName = "ssd",
    space: Space = "full",
    reject: Annotated[float | None, Query(ge=0)] = None,
    within: Within = None,
    k: Annotated[int | None, Query(ge=1, le=MAX_N)] = None,
) -> Response:
    """The image's label, which is null where the distance is above `reject` or `within`."""
    is_slow = method == "subspace"  # A subspace for each label may first have to be fitted.

    def work(pinned: Archive) -> Reply:
        query = subject.decoded(pinned, n, any_units=Question(n, metric, space).ignores_gain)
        with service.turns.waiting(pinned) if is_slow else nullcontext(pinned) as archive:
            found = archive.classify(
                query,
                method=method,
                n=n,
                metric=metric,
                space=space,
                reject=reject,
                within=within,
                k=k,
            )
        return _nested(query.name, (one.to_json() for one in found))

    return await service.answer(service.slow if is_slow else service.queries, work)


@router.post("/api/locate", response_model=schemas.Located)
@in_lane("slow")
def locate(
    pinned: Archive,
    service: ThisService,
    image: UploadFile,
    n: Count = 1,
    scales: Annotated[str, Query(max_length=40, examples=["0.5:2"])] = "1",
) -> Reply:
    """The `n` places in a scene that look most like the stored images."""
    snapshot, n_pixels = pinned.snapshot(), service.limits.n_pixels
    with service.turns.waiting(pinned) as archive:
        checks = query_checks(snapshot, archive.compute)
        pixels = sources.decode_scene(image.file, snapshot.recipe, checks, max_pixels=n_pixels)
        scene = Decoded(image.filename or "image", pixels)
        (found,) = archive.locate(scene, n, scales=scales, max_windows=MAX_WINDOWS)
    return found.to_json() | {"detections": ids.with_ids(snapshot, found.detections)}
