"""The routes that read the whole store: outliers, copies and scores. They may answer 202."""

import os
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query, Response

from streampca.archive import Archive
from streampca.report.score_charts import ScoreCharts, charts_of
from streampca.report.scores import N_SHOWN, scores_of
from streampca.service import ids, schemas
from streampca.service.context import Reply, ThisService
from streampca.service.limits import FAR, RefusedError
from streampca.service.replies import as_json
from streampca.service.schemas import Count
from streampca.store import Snapshot

router = APIRouter(
    responses={202: {"model": schemas.Problem, "description": "Still working. Ask again."}}
)

Start = Annotated[int, Query(ge=0)]
Shown = Annotated[int, Query(description="The `version` of the reply that is on show.")]
Again = Annotated[bool, Query(description="Read the files anew, though the store has not changed.")]
_STEPS = {"": (0, 0), "left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}


@router.get("/api/outliers", response_model=schemas.Outliers)
async def outliers(
    service: ThisService,
    n: Count = 20,
    by: Literal["overall", "residual", "distance", "label"] = "overall",
) -> Response:
    """The `n` images that belong least, or whose labels look wrong."""

    def find(archive: Archive) -> list[Reply]:
        return ids.with_ids(archive.snapshot(), archive.outliers(n, by=by))

    found, version = await service.survey(("outliers", n, by), find)
    return as_json({"outliers": found, "version": version})


def _groups(threshold: float | None, archive: Archive) -> list[list[Reply]]:
    """Every member of every group, so that later pages of them need no store."""
    snapshot = archive.snapshot()
    return [
        [
            image | group.members[place].to_json() | {"role": group.role(place)}
            for place, image in enumerate(ids.described(snapshot, group.positions))
        ]
        for group in archive.duplicates(threshold=threshold)
    ]


@router.get("/api/duplicates", response_model=schemas.Duplicates)
async def duplicates(
    service: ThisService,
    n: Count = 20,
    start: Start = 0,
    members: Count = 8,
    first_member: Start = 0,
    threshold: Annotated[float | None, Query(ge=0, le=FAR)] = None,
    version: Annotated[int | None, Query(description="An earlier reply's, to go on in it.")] = None,
    again: Again = False,
    names: Annotated[bool, Query(description="Give the names of all of each group.")] = False,
) -> Response:
    """`n` groups of copies from the `start`-th on, largest first. The one to keep leads each."""
    key, find = ("duplicates", threshold), partial(_groups, threshold)
    found, version = service.kept(key, version) or await service.survey(key, find, again=again)
    groups = [
        {"n_images": len(own), "threshold": threshold, "images": own[first_member:][:members]}
        | ({"names": [image["name"] for image in own]} if names else {})
        for own in found[start : start + n]
    ]
    return as_json({"n_groups": len(found), "groups": groups, "version": version})


@router.post("/api/duplicates/discard", **schemas.picture("text/plain"))
async def discard(
    service: ThisService,
    version: Shown,
    keepers: Annotated[
        set[str], Body(embed=True, description="Names to keep, in place of their groups' first.")
    ],
) -> Response:
    """The paths that may be deleted, one a line. Each is checked now, as `--discard` does."""
    groups, shown = [], set[str]()
    for group in _on_show(service, ("duplicates", None), version):
        names = [image["name"] for image in group]
        shown.update(names)
        kept = [name for name in names if name in keepers] or names[:1]
        groups.append([kept[0], *(name for name in names if name not in kept)])
    key = ("discard", version, frozenset(keepers))
    paths, _ = await service.survey(key, lambda archive: archive.discardable(groups), again=True)
    service.surveys.forget(key)  # It is never reused, and would push out what is on show.
    real = set(map(os.path.realpath, keepers & shown))  # A second one in a group may be a link.
    paths = [path for path in paths if path not in real]
    n_copies = sum(len(group) - 1 for group in groups)
    headers = {"Cache-Control": "no-store", "Streampca-Copies": str(n_copies)}
    return Response(b"".join(os.fsencode(p) + b"\n" for p in paths), 200, headers, "text/plain")


def _on_show(service: ThisService, key: Any, version: int) -> Any:
    if (kept := service.kept(key, version)) is None:
        raise RefusedError(409, "What is on show is out of date. Refresh it, and look again.")
    return kept[0]


def _scores(archive: Archive) -> tuple[Snapshot, ScoreCharts | None, Reply]:
    snapshot = archive.snapshot()
    if (scores := scores_of(snapshot, archive.model, archive.compute)) is None:
        return snapshot, None, {"note": "These images have no order to draw.", "charts": []}
    charts = charts_of(scores)
    drawn = [dict(zip(("svg", "peak"), charts.chart(n), strict=True)) for n in range(len(charts))]
    return snapshot, charts, {"note": charts.note, "charts": drawn}


@router.get("/api/scores", response_model=schemas.Scores)
async def scores(service: ThisService) -> Response:
    """Time courses or maps of the first components' scores, if the images have an order."""
    (_, _, reply), version = await service.survey("scores", _scores)
    return as_json(reply | {"version": version})


@router.get("/api/scores/{number}/image", response_model=schemas.Scored)
async def scored_image(
    service: ThisService,
    number: Annotated[int, Path(ge=1, le=N_SHOWN)],
    version: Shown,
    x: Annotated[float, Query(ge=-FAR, le=FAR)],
    y: Annotated[float, Query(ge=-FAR, le=FAR)],
    step: Literal["", "left", "right", "up", "down"] = "",
) -> Response:
    """The image at a point in the view box of that component's chart, or the next one from it."""
    snapshot, charts, _ = _on_show(service, "scores", version)
    if charts is None or number > len(charts):
        raise RefusedError(404, "There is no such chart.")

    def pick() -> Response:
        position, score, across, down = charts.pick(number - 1, x, y, _STEPS[step])
        (image,) = ids.described(snapshot, [position])
        return as_json(image | {"score": score, "x": across, "y": down, "version": version})

    return await service.browsing.run(pick)
