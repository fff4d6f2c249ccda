"""The replies' forms, for the OpenAPI schema. A result's is derived from its record."""

from types import GenericAlias, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fastapi import Query, Response
from pydantic import BaseModel, Field, create_model

from streampca import ingest
from streampca.arrays import Array
from streampca.io.records import json_keys
from streampca.maintenance import info
from streampca.recognition import locate, outliers
from streampca.recognition.classify import verdicts
from streampca.search import projection, results
from streampca.service.limits import MAX_N

Count = Annotated[int, Query(ge=1, le=MAX_N)]
Number = float | None  # Null stands for a value too large for a float.


class Problem(BaseModel):
    detail: str


class Health(BaseModel):
    status: str


class Versioned(BaseModel):
    version: int = Field(description="The commit that the whole reply came from.")


class Stored(BaseModel):
    id: str = Field(description="For /api/images/{id}/thumbnail, and for the `stored` parameter.")
    name: str
    label: str | None


class Answer(Versioned):
    query: str
    others: list[dict[str, Any]] = Field(
        [], description="The same keys for the file's further pages or patches, if it has any."
    )


def _derived(record: Any, base: type[BaseModel] = BaseModel, **further: Any) -> type[BaseModel]:
    """The record's JSON form, with the keys of `base` and the `further` ones that a reply adds."""
    hints, optional = get_type_hints(record), getattr(record, "optional", ())
    fields: dict[str, Any] = {
        key: (_json_type(hints[key]), None if key in optional else ...)
        for key in json_keys(record)
        if key not in base.model_fields
    }
    return create_model(record.__name__, __base__=base, **fields, **further)


def _json_type(hint: Any) -> Any:
    if hint in (float, Array):
        return Number if hint is float else list[Number]
    if get_origin(hint) in (list, tuple, UnionType):  # A union is of one type and None.
        inner = _json_type(get_args(hint)[0])
        return inner | None if get_origin(hint) is UnionType else GenericAlias(list, inner)
    if json_keys(hint):  # A record with a position is about a stored image, and gains its id.
        return _derived(hint, Stored if "position" in get_type_hints(hint) else BaseModel)
    return hint


Info = _derived(
    info.Info,
    Versioned,
    writable=bool,
    limits=dict[str, int],
    commit=str,
    patches=list[int] | None,
    display_range=list[Number] | None,
)
Matches = _derived(results.Matches, Answer)
Projection = _derived(projection.Projection, Answer)
Verdict = _derived(verdicts.Verdict, Answer)
Located = _derived(locate.Located, Versioned)
Ingested = _derived(ingest.Ingested, Versioned, names=list[str])
Outliers = create_model("Outliers", __base__=Versioned, outliers=_json_type(list[outliers.Outlier]))


class Reconstruction(Answer):
    residual: Number
    image: str = Field(description="An 8-bit PNG, as a data URL.")
    peak: Number = Field(None, description="With `residual`, the end of the picture's scale.")


class Images(Versioned):
    n_images: int
    images: list[Stored]


class Model(Versioned):
    n_components: int
    explained_variance: list[Number]
    total_variance: Number
    noise_floor: Number = Field(description="Null where the spectrum shows none.")
    spare_variance: list[Number] | None = Field(description="Of the directions that follow.")
    n_axes: int = Field(description="How many components the scatter can show.")
    n_values: int = Field(description="How many of an image's values are not masked.")
    preparation: list[str] = Field(description="How the images were prepared, in sentences.")


class ComponentEnds(BaseModel):
    share: Number = Field(description="Of the variance.")
    lowest: list[Stored]
    highest: list[Stored]


class Ends(Versioned):
    components: list[ComponentEnds]


class Point(Stored):
    x: float
    y: float


class Scatter(Versioned):
    box: list[float]
    n_inside: int
    points: list[Point]
    shown: list[int] = Field(description="The points whose thumbnails would fill the grid.")
    colors: dict[str, str]


class Member(Stored):
    role: str = Field(description="keep, copy or unconfirmed; with a threshold, near.")
    similarity: float | None = Field(description="To the first of its group, up to 1.")
    confirmed: bool
    width: int | None = Field(description="Of the original, as are the height and the bytes.")
    height: int | None
    bytes: int | None


class Group(BaseModel):
    n_images: int
    threshold: float | None
    images: list[Member]
    names: list[str] | None = None


class Duplicates(Versioned):
    n_groups: int
    groups: list[Group]


class Outline(Versioned):
    n_pages: int
    size: list[int] = Field(description="The picture's width and height, before any shrinking.")
    image: str = Field(description="An 8-bit PNG, as a data URL.")
    stored: Stored | None = Field(description="Its first image, if it was posted by this name.")


class Chart(BaseModel):
    svg: str
    peak: Number = Field(description="Of a map, the score at the ends of its colours.")


class Scores(Versioned):
    note: str
    charts: list[Chart]


class Scored(Stored, Versioned):
    score: Number
    x: float
    y: float


def picture(media_type: str = "image/png") -> dict[str, Any]:
    """The options of a route that replies with a picture, or with anything else but JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body cannot be parsed.",
        401: "The token is missing or wrong.",
        403: "The host or origin is not served, or the service is read-only.",
        404: "No image or component has this id.",
        408: "The upload stalled.",
        409: "The store has no images, or no model, yet; or the `version` is out of date.",
        413: "Too many bytes or pixels.",
        422: "An option or the image cannot be used.",
        429: "Too many requests at once.",
        503: "The store cannot be read or written.",
    }.items()
}
