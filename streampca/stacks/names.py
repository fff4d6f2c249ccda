"""Names for a grid's array and dimensions, as xarray and NetCDF need them."""

import itertools

from streampca.grids import Grid


def named(grid: Grid, name: str = "images") -> Grid:
    """The grid with names that all differ. `name` is the array's, if the source gave it none."""
    has_picture = any(axis.letter == "y" for axis in grid.dimensions)
    usual = {"n": "image", "y": "y", "x": "x", "c": "channel" if has_picture else "value"}
    taken: set[str] = set()

    def free(own: str, otherwise: str) -> str:
        stem = own.rpartition("/")[2].strip(" .") or otherwise  # A slash would make a group.
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        taken.add(found := next(choice for choice in choices if choice not in taken))
        return found

    axes = list(grid.dimensions)
    for place in sorted(range(len(axes)), key=lambda place: not axes[place].name):
        axis = axes[place]
        axes[place] = axis._replace(name=free(axis.name, usual[axis.letter]))
    return grid._replace(dimensions=tuple(axes), name=free(grid.name, name))
