"""A fitted model as users hold it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.arrays import Array, Rows, has_gaps
from streampca.errors import InputError, checked_number
from streampca.pca.linalg import projection, slabs
from streampca.pca.transforms.gap_model import GapModel
from streampca.pca.transforms.transform import Transform
from streampca.recipe import Recipe

if TYPE_CHECKING:
    from streampca.pictures.display import Display
    from streampca.pictures.markup import Markup

_N_IN_NOTEBOOK = 7


@dataclass(frozen=True)
class Drift:
    """What the last update changed."""

    turn_degrees: float  # The angle between the old and new subspaces, weighted by variance.
    new_explained: float | None  # The share of the new images' variance that the old basis held.
    old_explained: float  # The same for the images that it was fitted on.


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The mean, components and variances are those of the images' vectors.

    Variances use 1/(N-1). Rows are in (H, W, C) order.
    """

    shape: tuple[int, ...]
    mean: Array  # (D,)
    basis: Rows  # The components. Those of a very wide model stay in its store until they are used.
    explained_variance: Array  # (k,)
    total_variance: float
    n_images: int
    estimated_error: float  # Excess reconstruction error, relative to the best possible.
    estimated_variance_error: float
    passes: float  # Reads of the images by the fit or update that made it, without the codes'.
    transform: Transform  # It gives an image's vector.
    version: int = 0  # The commit that made it.
    drift: Drift | None = None
    notes: tuple[str, ...] = field(default=())  # What that fit or update had to say.
    # The variance that noise alone would give its first component, where the spectrum shows that.
    noise_floor: float | None = None
    spare_variance: Array | None = None  # Estimates for the directions that follow the components.

    @cached_property
    def components(self) -> Array:
        """(k, D), orthonormal."""
        return np.asarray(self.basis)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled model stands alone, and holds nothing that opens its store."""
        return vars(self) | {"basis": self.components}

    @property
    def n_components(self) -> int:
        return len(self.basis)

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / self.total_variance

    @property
    def mean_image(self) -> Array:
        """The image whose vector is the mean."""
        return self.synthesise(np.empty(0))

    def __repr__(self) -> str:
        return (
            f"<Model of {self.n_images:,} images: {self.n_components} components, "
            f"{self.explained_variance_ratio.sum():.1%} of the variance>"
        )

    def figures(self) -> dict[str, str]:
        """The model in a few words, for people."""
        return {
            "Components": f"{self.n_components:,}",
            "Variance explained": f"{self.explained_variance_ratio.sum():.1%}",
            "Estimated excess error": f"{self.estimated_error:.2g}",
        }

    def scree_plot(self) -> "Markup":
        """The variances, the noise floor and the cumulative share, as SVG."""
        from streampca.pictures.scree import scree_plot

        return scree_plot(
            self.explained_variance, self.total_variance, self.noise_floor, self.spare_variance
        )

    def basis_figures(self, display: "Display", n: int) -> "Markup":
        """The mean and the first `n` components, as HTML."""
        from streampca.pictures import figures

        components = map(self.transform.blanked, self.basis[:n])
        mean = self.mean_image if self.mean.any() else None  # An uncentred fit has none to show.
        return figures.basis(mean, components, self.explained_variance_ratio, display)

    def as_html(self, display: "Display | None") -> "Markup":
        """Without a `display`, the components are not drawn."""
        from streampca.pictures import figures

        return figures.card(
            f"Model of {self.n_images:,} images",
            self.figures(),
            self.basis_figures(display, _N_IN_NOTEBOOK) if display else None,
            figures.row([self.scree_plot()], figures.CHART_PX),
        )

    def _repr_html_(self) -> str:
        from streampca.pictures.display import Display

        return self.as_html(Display(Recipe(self.shape, "float64")))

    def to_json(self) -> dict[str, Any]:
        return {
            "n_images": self.n_images,
            "n_components": self.n_components,
            "explained_variance_ratio": float(self.explained_variance_ratio.sum()),
            "estimated_error": self.estimated_error,
            "estimated_variance_error": self.estimated_variance_error,
            "noise_floor": self.noise_floor,
            "passes": self.passes,
            "version": self.version,
            "drift": self.drift and vars(self.drift),
            "notes": list(self.notes),
        }

    def _rows(self, images: Any) -> tuple[Array, bool]:
        """(n, D) rows, and whether `images` was a single image."""
        array, n_values = np.asarray(images), len(self.mean)
        single = array.shape in (self.shape, (n_values,))
        if array.dtype.kind not in "biuf":
            raise InputError("A model takes arrays of pixels. For files, use `Archive.project`.")
        if np.ma.is_masked(images):  # What lies under such a mask is a fill value.
            array = np.where(np.ma.getmaskarray(images), np.float32(np.nan), array)
        if not single and array.shape[1:] not in (self.shape, (n_values,)):
            raise InputError(f"The model's images have shape {self.shape}, not {array.shape}.")
        return array.reshape(-1, n_values), single

    def vectors(self, rows: Array) -> Array:
        """Those of (n, D) pixels. If the fit met no gaps, the model itself fills any that come."""
        transform = self.transform
        if transform.gap_model is None and has_gaps(rows):
            variances = self.explained_variance, self.total_variance
            own = GapModel.of(self.mean, self.basis, *variances, transform.n_masked)
            transform = replace(transform, gap_model=own)
        return transform(rows)

    def comparable(self, rows: Array) -> Array:
        """(n, D) pixels in the units of their reconstructions, with NaN at masks and gaps."""
        return self.transform.blanked(self.transform.in_image_units(rows))

    def compared(self, row: Array) -> tuple[Array, Array]:
        """One image, as `comparable` gives it, and its reconstruction. Both are (D,)."""
        rows = row.reshape(1, -1)
        code = self.analyse(self.vectors(rows))[0][0]
        return self.comparable(rows)[0], self.synthesise(code).ravel()

    def analyse(self, vectors: Array, k: int | None = None) -> tuple[Array, Array]:
        """The codes of (n, D) vectors in float64, and the sums of squares that they leave."""
        mean = self.mean.astype(np.float64, copy=False)
        found = projection.project(vectors, mean, self.basis[:k])
        return found.codes, found.residuals

    def project(self, images: Any, *, whiten: bool = False) -> Array:
        """(n, k) codes of a stack of images, or the (k,) code of one."""
        rows, single = self._rows(images)
        codes = self.analyse(self.vectors(rows))[0]
        codes = self.whitened(codes) if whiten else codes
        return codes[0] if single else codes

    def whitened(self, codes: Array) -> Array:
        scaled: Array = codes / np.sqrt(self.explained_variance)
        return scaled

    def reconstruct(self, codes: Any, k: int | None = None) -> Array:
        """Images, in float64, from the first `k` components. Takes codes, or images to project.

        An array of one or two axes whose last is `n_components` long is always codes, even where
        an image has that shape too, so `reconstruct(project(x))` is right for any x. Pass such an
        image through `project` first. Any other shape of an image or a stack is projected, and
        what remains is codes that stop short of the last component.
        """
        codes = np.asarray(codes)
        could_be_codes = codes.ndim in (1, 2) and codes.shape[-1] <= self.n_components
        is_image = codes.shape == self.shape and codes.shape[-1] != self.n_components
        if is_image or not could_be_codes:
            codes = self.project(codes)
        return self.synthesise(codes[..., : self.checked_k(k)])

    def synthesise(self, codes: Array) -> Array:
        """(..., *shape) images of codes that may stop short of the last component."""
        images = np.empty((*codes.shape[:-1], math.prod(self.shape)))
        for columns in slabs.runs(len(self.mean)):
            piece = self.basis[: codes.shape[-1], columns].astype(np.float64)
            vectors = codes @ piece + self.mean[columns]
            images[..., columns] = self.transform.inverse(vectors, columns)
        return images.reshape(*codes.shape[:-1], *self.shape)

    def checked_k(self, k: int | None) -> int:
        if k is None:
            return self.n_components
        most = self.n_components
        rule = f"The model has {most} components, so k must be a whole number from 0 to {most}"
        return int(checked_number(k, lambda k: 0 <= k <= most and k % 1 == 0, rule))
