"""The replies' forms, for the OpenAPI schema. Replies may hold further `--json` keys."""

from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import BaseModel, Field

from streampca.service.limits import MAX_N

Count = Annotated[int, Query(ge=1, le=MAX_N)]
Number = float | None  # Null stands for a value too large for a float.


class Problem(BaseModel):
    detail: str


class Health(BaseModel):
    status: str


class Versioned(BaseModel):
    version: int = Field(description="The commit that the whole reply came from.")


class Info(Versioned):
    store: str
    n_images: int
    shape: list[int] | None
    dtype: str | None
    n_components: int | None
    n_pending: int
    model_version: int | None
    writable: bool
    limits: dict[str, int]


class Stored(BaseModel):
    id: str = Field(description="For /api/images/{id}/thumbnail, and for the `stored` parameter.")
    name: str
    label: str | None


class Answer(Versioned):
    query: str
    others: list[dict[str, Any]] = Field(
        [], description="The same keys for the file's further pages or patches, if it has any."
    )


class Match(Stored):
    distance: Number


class Matches(Answer):
    matches: list[Match]


class Projection(Answer):
    code: list[Number]
    residual: Number


class Reconstruction(Answer):
    residual: Number
    image: str = Field(description="An 8-bit PNG, as a data URL.")


class Verdict(Answer):
    label: str | None
    distance: Number


class Detection(Stored):
    x: int
    y: int
    width: int
    height: int
    score: float


class Located(Versioned):
    scene: str
    detections: list[Detection]


class Ingested(Versioned):
    added: int
    unchanged: int
    replaced: int
    ignored: int
    skipped: list[dict[str, str]]
    names: list[str]


class Images(Versioned):
    n_images: int
    images: list[Stored]


class Model(Versioned):
    n_components: int
    explained_variance: list[Number]
    total_variance: Number
    n_axes: int = Field(description="How many components the scatter can show.")


class Point(Stored):
    x: float
    y: float


class Scatter(Versioned):
    box: list[float]
    n_inside: int
    points: list[Point]
    shown: list[int] = Field(description="The points whose thumbnails would fill the grid.")
    colors: dict[str, str]


class Outlier(Stored):
    score: Number


class Outliers(Versioned):
    outliers: list[Outlier]


class Group(BaseModel):
    n_images: int
    images: list[Stored]


class Duplicates(Versioned):
    n_groups: int
    groups: list[Group]


def picture(media_type: str = "image/png") -> dict[str, Any]:
    """The options of a route that replies with a picture."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body cannot be parsed.",
        401: "The token is missing or wrong.",
        403: "The host or origin is not served, or the service is read-only.",
        404: "No image or component has this id.",
        408: "The upload stalled.",
        409: "The store has no images, or no model, yet.",
        413: "Too many bytes or pixels.",
        422: "An option or the image cannot be used.",
        429: "Too many requests at once.",
        503: "The store cannot be read or written.",
    }.items()
}
