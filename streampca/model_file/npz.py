"""The model file: a zip of .npy files, with one JSON text for all that is not an array."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from streampca.arrays import Array, Rows
from streampca.errors import BudgetError, InputError, StreamPCAError
from streampca.io import failures, urls
from streampca.model_file.model import StandaloneModel
from streampca.networks import NetworkChoice
from streampca.pca.model import Model
from streampca.pca.transforms.functions import NAMES
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.transform import Transform
from streampca.recipe import DECODER_VERSION, Recipe
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.sources import files
from streampca.sources.units import Levels

FORMAT = 1
WRITE_BYTES = 64 << 20  # Components are written so many at a time.
_WORK_BYTES = 80 * budget.MB  # For a batch of queries.
_FIGURES = ("estimated_error", "estimated_variance_error", "passes", "version", "noise_floor")
# Each array's shape. D counts an image's values and k the components. j and m are any number.
_SHAPES = {
    "mean": "D",
    "components": "kD",
    "explained_variance": "k",
    "total_variance": "",
    "n_images": "",
}
_OPTIONAL_SHAPES = {
    "spare_variance": "m",
    "factors": "D",
    "gap_mean": "D",
    "gap_basis": "jD",
    "gap_ridges": "j",
}


def write_model(file: IO[bytes], model: Model, recipe: Recipe, levels: Levels | None) -> None:
    """The model's notes are left out, as they may name images."""
    transform, gaps = model.transform, model.transform.gap_model
    recipe = replace(recipe, embedding=recipe.embedding and recipe.embedding.without_path)
    metadata = {
        "recipe": recipe.to_json(),
        "function": transform.function,
        "levels": levels and levels._asdict(),
        "figures": {name: getattr(model, name) for name in _FIGURES},
    }
    released = ("mean", "explained_variance", "total_variance", "n_images", "shape")
    small: dict[str, Any] = {name: getattr(model, name) for name in (*released, "spare_variance")}
    small |= {
        "format": FORMAT,
        "metadata": json.dumps(metadata, default=lambda number: number.item()),
        "factors": None if transform.factors is None else transform.factors[:],
        "gap_mean": gaps and gaps.mean[:],
        "gap_ridges": gaps and gaps.ridges,
    }
    with ZipFile(file, "w") as members:
        for name, value in small.items():
            if value is not None:
                with members.open(f"{name}.npy", "w") as member:
                    np.save(member, value, allow_pickle=False)
        _write_rows(members, "components", model.basis)
        if gaps and gaps.basis is not None:
            _write_rows(members, "gap_basis", gaps.basis)


def _write_rows(members: ZipFile, name: str, rows: Rows) -> None:
    step = max(1, WRITE_BYTES // (8 * rows.shape[1]))
    with members.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": rows.shape}
        np.lib.format.write_array_header_1_0(member, header)
        for first in range(0, len(rows), step):
            member.write(np.ascontiguousarray(rows[first : first + step]).data)


def load_model(
    location: urls.Location,
    *,
    memory: str | int | None = None,
    storage_options: urls.Options = None,
    embed: Any = None,
    device: str | None = None,
) -> StandaloneModel:
    """The model in a file that `export` wrote, at a path or an fsspec URL.

    `memory`, such as "512MB", caps the process's peak. Nothing in the file is run or unpickled.
    `embed` and `device` are as in `streampca.open`.
    """
    name = urls.canonical(location)
    compute = Compute(None if memory is None else budget.parse_bytes(memory))
    try:
        file = files.open_file(urls.locate(os.fspath(location)), storage_options)
    except StreamPCAError:
        raise
    except Exception as error:  # Each fsspec back end has its own exception classes.
        cause = failures.describe(error, os.fspath(location))
        raise InputError(
            f"Cannot read {name}: {cause}. Give a file that `streampca export -o` wrote."
        ) from error
    try:
        with file:
            fields = _read(file, name, compute)
    except (BudgetError, _UnusableError, failures.AccessError):
        raise
    except Exception as error:  # Damage can raise nearly anything in zipfile, NumPy or json.
        cause = failures.describe(error, os.fspath(location)).rstrip(".")
        raise InputError(f"{name} is damaged: {cause}. Copy it or export it again.") from error
    return StandaloneModel(
        **fields,
        network=NetworkChoice(embed, device),
        memory_bytes=compute.memory_bytes,
        storage_options=storage_options,
    )


class _UnusableError(InputError):
    """A file is whole, but is not a model that this streampca can use."""


def _read(file: IO[bytes], name: str, compute: Compute) -> dict[str, Any]:
    foreign = f"{name} is not a streampca model. Write one with `streampca export STORE -o FILE`."
    newer = f"{name} was written by a newer streampca. Upgrade streampca."
    if file.read(2) != b"PK":
        raise _UnusableError(foreign)
    if not is_zipfile(file):
        raise ValueError("it is cut short")
    with ZipFile(file) as members:
        held = {member.removesuffix(".npy") for member in members.namelist()}
        if not held >= {"format", "metadata"}:
            raise _UnusableError(
                f"{name} is from streampca 0.1.0, and does not say how its images are read. "
                "Export it from its store again."
                if held >= _SHAPES.keys() and held.isdisjoint({"format", "metadata"})
                else foreign
            )
        n_bytes = sum(member.file_size for member in members.infolist())
        compute.allow(f"Loading {name}", lambda _: n_bytes + _WORK_BYTES)
        if _array(members, "format").item() > FORMAT:
            raise _UnusableError(newer)
        metadata = json.loads(_array(members, "metadata").item())
        if metadata["recipe"]["decoder_version"] > DECODER_VERSION:
            raise _UnusableError(newer)
        names = [*_SHAPES, *(held & _OPTIONAL_SHAPES.keys())]
        fields = _fields({key: _array(members, key) for key in names}, metadata)
    compute.allow(f"Using {name}", lambda _: n_bytes + _WORK_BYTES + 4 * fields["mean"].nbytes)
    return fields


def _array(members: ZipFile, name: str) -> Array:
    """NumPy allocates what a header claims, so that is first held against the member's size."""
    with members.open(entry := members.getinfo(f"{name}.npy")) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.hasobject:
            raise ValueError(f"its {name} is pickled, and so is not read")
        if member.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"its {name} has another size than its header gives")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
    return array


def _fields(arrays: Mapping[str, Array], metadata: Mapping[str, Any]) -> dict[str, Any]:
    recipe, levels = Recipe.from_json(metadata["recipe"]), metadata["levels"]
    _check(arrays, recipe.raw_form.n_values)
    if metadata["function"] not in NAMES:
        raise ValueError("its transform is unknown")
    gaps = None
    if arrays.keys() & {"gap_mean", "gap_basis", "gap_ridges"}:
        regression = arrays.keys() & {"gap_basis", "gap_ridges"}
        rest = (arrays["gap_basis"], arrays["gap_ridges"]) if regression else ()
        gaps = GapModel(arrays["gap_mean"], *rest)
    return {name: metadata["figures"][name] for name in _FIGURES} | {
        "shape": recipe.raw_form.shape,
        "mean": arrays["mean"],
        "basis": arrays["components"],
        "explained_variance": arrays["explained_variance"],
        "total_variance": float(arrays["total_variance"]),
        "n_images": int(arrays["n_images"]),
        "spare_variance": arrays.get("spare_variance"),
        "transform": Transform(
            recipe.raw_form.shape, metadata["function"], arrays.get("factors"), gaps
        ),
        "recipe": recipe,
        "levels": levels and Levels(**levels | {"range": tuple(levels["range"])}),
    }


def _check(arrays: Mapping[str, Array], n_values: int) -> None:
    sizes = {"D": n_values}
    for name, array in arrays.items():
        letters = (_SHAPES | _OPTIONAL_SHAPES)[name]
        shape = tuple(map(sizes.setdefault, letters, array.shape))
        if array.ndim != len(letters) or array.shape != shape:
            raise ValueError(f"its {name} has a shape, {array.shape}, that does not fit the rest")
        is_numbers = array.dtype.kind in "iuf"
        if not (is_numbers and np.isfinite([array.min(initial=0), array.max(initial=0)]).all()):
            raise ValueError(f"its {name} holds more than finite numbers")
