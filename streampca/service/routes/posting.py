"""The routes for new files: what the store would make of one, and adding them."""

from typing import Annotated

from fastapi import APIRouter, File, Query, Response, UploadFile

from streampca import pictures
from streampca.archive import Archive
from streampca.pictures.display import Display
from streampca.pictures.markup import data_url
from streampca.service import ids, schemas, writer
from streampca.service.context import Reply, ThisService
from streampca.service.limits import MAX_FILES, MAX_LABEL_CHARS
from streampca.service.replies import as_json
from streampca.service.subject import Page
from streampca.sources.reading import uploads
from streampca.store.displays import pixel_display
from streampca.store.names import positions_named

router = APIRouter()

_SCENE_PX = 768


@router.post("/api/outline", response_model=schemas.Outline)
async def outline(service: ThisService, image: UploadFile, page: Page = None) -> Response:
    """A file's pages, one of them as a picture, and whether it was posted. Nothing is stored.

    The picture is as the store would hold it. For a store of patches it is the whole page.
    """

    def work(pinned: Archive) -> Reply:
        snapshot, shown, n_pages = pinned.snapshot(), None, 0
        with service.turns.waiting(pinned) as archive:
            recipe, checks = writer.recipe_and_checks(snapshot, archive.compute.local)
            pages = uploads.pages(image.file, recipe, checks, max_pixels=service.limits.n_pixels)
            for n_pages, one in enumerate(pages, 1):
                shown = one.pixels[0] if n_pages - 1 == (page or 0) else shown
            if shown is None:
                raise uploads.no_such_page(n_pages)
            display = pixel_display(snapshot) if snapshot.commit.recipe else Display(recipe)
            picture = display.scene(shown) if recipe.patches else display.picture(shown)
        name = writer.posted_name(image.filename or "image", image.file)
        stored = ids.described(snapshot, positions_named(snapshot, name)[:1])
        return {
            "n_pages": n_pages,
            "size": picture.size,
            "image": data_url(pictures.encode(picture, _SCENE_PX)),
            "stored": stored[0] if stored else None,
        }

    return await service.answer(service.queries, work, may_be_empty=True)


@router.post("/api/images", response_model=schemas.Ingested)
async def add_images(
    service: ThisService,
    image: Annotated[list[UploadFile], File(max_length=MAX_FILES)],
    label: Annotated[str | None, Query(max_length=MAX_LABEL_CHARS)] = None,
) -> Response:
    """Store images, with `--writable`. They are durable, and are matched, once this replies."""

    def work() -> Response:
        assert service.writer is not None  # The guard has refused the request otherwise.
        files = [(one.filename or "image", one.file) for one in image]
        return as_json(service.writer.add(files, label))

    return await service.posts.run(work)
