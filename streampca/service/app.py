"""Putting the application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata, resources

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from streampca.archive import Archive
from streampca.errors import StreamPCAError
from streampca.service import schemas
from streampca.service.access import Access
from streampca.service.context import Service
from streampca.service.guard import Guard
from streampca.service.limits import Limits
from streampca.service.replies import explain, problem
from streampca.service.routes import browsing, posting, queries, surveys

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.service.close()


def build(archive: Archive, access: Access, limits: Limits, *, writable: bool) -> FastAPI:
    app = FastAPI(
        title="streampca",
        summary="PCA and exact search for image collections",
        version=metadata.version("streampca"),
        lifespan=_lifespan,
        # These two pages would load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        # FastAPI would otherwise export OpenTelemetry data where the environment asks it to.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={StreamPCAError: explain, RequestValidationError: explain},
        generate_unique_id_function=lambda route: route.name,
        responses=schemas.PROBLEMS,
    )
    app.state.service = Service(archive, limits, writable=writable)
    for routes in (queries, posting, browsing, surveys):
        app.include_router(routes.router)
    _add_page(app)
    app.add_middleware(Guard, access=access, limits=limits, writable=writable)
    if access.token:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


def _add_page(app: FastAPI) -> None:
    """The files are read now, so that no request's path ever reaches the file system."""
    static = resources.files("streampca.service").joinpath("static").iterdir()
    shared = resources.files("streampca.report").joinpath("style.css")
    files = {file.name: file.read_bytes() for file in (*static, shared)}

    async def page_file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in files:
            return problem(404, "The page has no such file.")
        media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
        return Response(files[name], headers={"Cache-Control": "no-cache"}, media_type=media_type)

    for path in ("/", "/static/{name}"):
        app.add_route(path, page_file, include_in_schema=False)
