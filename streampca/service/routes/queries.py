"""The routes that take an image: the commands' questions, and posting."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, File, Query, Request, Response, UploadFile

from streampca import pictures, search, sources
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pictures.thumbnails import data_url
from streampca.recognition import locate as locating
from streampca.recognition.classify import verdicts as classifying
from streampca.search import projection
from streampca.search.checks import ignores_gain, query_checks
from streampca.service import ids, schemas
from streampca.service.context import Record, Service, service_of
from streampca.service.limits import MAX_FILES, MAX_LABEL_CHARS, MAX_N, MAX_RESULTS, MAX_WINDOWS
from streampca.service.replies import as_json, as_png
from streampca.service.schemas import Count
from streampca.store.models import load_model
from streampca.store.snapshot import Snapshot

router = APIRouter()

Metric = Literal["ssd", "cosine", "correlation"]
Space = Literal["pixels", "subspace"]


@dataclass(frozen=True)
class _Subject:
    """The image that a request is about: an upload, or the id of a stored one."""

    service: Service
    source: UploadFile | str

    def rows(self, snapshot: Snapshot, n_each: int = 1, *, any_units: bool = False) -> Array:
        """(n, *shape): one row, or one for each page or patch, which gets `n_each` results."""
        if isinstance(self.source, str):
            return ids.row_of(snapshot, self.source).reshape(1, *snapshot.recipe.shape)
        n_pixels = self.service.limits.n_pixels
        with self.service.turn() as compute:
            checks = query_checks(snapshot, compute, any_units=any_units)
            rows = sources.decode(self.source.file, snapshot.recipe, checks, max_pixels=n_pixels)
        if len(rows) > 1 and len(rows) * n_each > MAX_RESULTS:
            raise sources.TooLargeError(
                f"The file's {len(rows):,} pages or patches are too many for one reply. Send at "
                f"most {max(1, MAX_RESULTS // n_each):,}."
            )
        return rows

    def queries(
        self, snapshot: Snapshot, n_each: int, *, any_units: bool = False
    ) -> sources.Queries:
        return sources.Queries(self.rows(snapshot, n_each, any_units=any_units), snapshot.recipe)

    def reply(self, snapshot: Snapshot, records: Iterable[Record]) -> Record:
        """The first row's record, with any further ones inside it."""
        if isinstance(self.source, str):
            name = snapshot.describe([ids.position_of(snapshot, self.source)])[0].name
        else:
            name = self.source.filename or "image"
        first, *others = records
        if not others:
            return first | {"query": name}
        named = [record | {"query": f"{name}#{i}"} for i, record in enumerate(others, 1)]
        return first | {"query": f"{name}#0", "others": named}


async def _subject(
    request: Request,
    image: Annotated[UploadFile | None, File()] = None,
    stored: Annotated[
        str | None, Query(pattern=ids.PATTERN, description="An image's id, in place of `image`.")
    ] = None,
) -> _Subject:
    source = image or stored
    if source is None or (image and stored):
        raise InputError("Give either a file as the multipart field `image`, or an id as `stored`.")
    return _Subject(service_of(request), source)


Subject = Annotated[_Subject, Depends(_subject)]


@router.post("/api/match", response_model=schemas.Matches)
async def match(
    subject: Subject, n: Count = 5, metric: Metric = "ssd", space: Space = "pixels"
) -> Response:
    """The `n` nearest stored images. In pixel space the answer is exact."""
    service = subject.service

    def work(snapshot: Snapshot) -> Record:
        queries = subject.queries(snapshot, n, any_units=ignores_gain(metric, space))
        found = search.match(snapshot, queries, service.compute, n=n, metric=metric, space=space)
        records = (
            one.to_json() | {"matches": ids.with_ids(snapshot, one.matches)} for one in found
        )
        return subject.reply(snapshot, records)

    return await service.answer(service.queries, work)


@router.post("/api/project", response_model=schemas.Projection)
async def project(subject: Subject, whiten: bool = False) -> Response:
    """The image's code in the model, and the sum of squares that it leaves."""

    def work(snapshot: Snapshot) -> Record:
        model = load_model(snapshot)
        queries = subject.queries(snapshot, 1 + model.n_components // 8)
        found = projection.project(snapshot, model, queries, whiten=whiten)
        return subject.reply(snapshot, (one.to_json() for one in found))

    return await subject.service.answer(subject.service.queries, work, uses_codes=False)


@router.post(
    "/api/reconstruct",
    response_model=schemas.Reconstruction,
    responses=schemas.picture()["responses"],
)
async def reconstruct(
    request: Request, subject: Subject, k: Annotated[int | None, Query(ge=0)] = None
) -> Response:
    """The image from its first `k` components. With `Accept: image/png`, the picture alone."""
    service = subject.service

    def rebuild(snapshot: Snapshot) -> Iterable[tuple[float, bytes]]:
        model, recipe = load_model(snapshot), snapshot.recipe
        queries = subject.queries(snapshot, 1 + recipe.n_values // 200)
        for one in projection.reconstruct(snapshot, model, queries, k):
            assert one.pixels is not None
            yield one.residual, pictures.encode(pictures.displayable(one.pixels, recipe))

    def picture(snapshot: Snapshot) -> Response:
        return Response(next(iter(rebuild(snapshot)))[1], media_type="image/png")

    def record(snapshot: Snapshot) -> Record:
        records = ({"residual": left, "image": data_url(data)} for left, data in rebuild(snapshot))
        return subject.reply(snapshot, records)

    if request.headers.get("accept", "").startswith("image/png"):
        return await service.show(service.queries, picture)
    return await service.answer(service.queries, record, uses_codes=False)


@router.post("/api/preview", **schemas.picture())
async def preview(subject: Subject) -> Response:
    """The image as the store would hold it: resized, and in the store's colour."""
    return await subject.service.show(
        subject.service.queries,
        lambda s: as_png(pictures.displayable(subject.rows(s)[0], s.recipe)),
    )


@router.post("/api/classify", response_model=schemas.Verdict)
async def classify(
    subject: Subject,
    method: Literal["neighbors", "subspace"] = "neighbors",
    n: Count = 1,
    metric: Metric = "ssd",
    space: Space = "pixels",
    reject: Annotated[float | None, Query(ge=0)] = None,
    k: Annotated[int | None, Query(ge=1, le=MAX_N)] = None,
) -> Response:
    """The image's label, which is null where the distance is above `reject`."""
    service = subject.service

    def work(snapshot: Snapshot) -> Record:
        queries = subject.queries(snapshot, n, any_units=ignores_gain(metric, space))
        with service.turn() if method == "subspace" else nullcontext(service.compute) as compute:
            found = classifying.classify(
                snapshot,
                queries,
                compute,
                method=method,
                n=n,
                metric=metric,
                space=space,
                reject=reject,
                k=k,
                keep=False,
            )
            return subject.reply(snapshot, (one.to_json() for one in found))

    # A subspace for each label may first have to be fitted.
    return await service.answer(service.slow if method == "subspace" else service.queries, work)


@router.post("/api/locate", response_model=schemas.Located)
async def locate(
    request: Request,
    image: UploadFile,
    n: Count = 1,
    scales: Annotated[str, Query(max_length=40, examples=["0.5:2"])] = "1",
) -> Response:
    """The `n` places in a scene that look most like the stored images."""
    service = service_of(request)

    def work(snapshot: Snapshot) -> Record:
        n_pixels = service.limits.n_pixels
        with service.turn() as compute:
            checks = query_checks(snapshot, compute)
            scene = sources.decode_scene(image.file, snapshot.recipe, checks, max_pixels=n_pixels)
            (found,) = locating.locate(
                snapshot,
                [(image.filename or "image", scene)],
                compute,
                n=n,
                scales=scales,
                keep=False,
                max_windows=MAX_WINDOWS,
            )
        return found.to_json() | {"detections": ids.with_ids(snapshot, found.detections)}

    return await service.answer(service.slow, work)


@router.post("/api/images", response_model=schemas.Ingested)
async def add_images(
    request: Request,
    image: Annotated[list[UploadFile], File(max_length=MAX_FILES)],
    label: Annotated[str | None, Query(max_length=MAX_LABEL_CHARS)] = None,
) -> Response:
    """Store images, with `--writable`. They are durable, and are matched, once this replies."""
    service = service_of(request)

    def work() -> Response:
        assert service.writer is not None  # The guard has refused the request otherwise.
        files = [(one.filename or "image", one.file) for one in image]
        return as_json(service.writer.add(files, label))

    return await service.posts.run(work)
