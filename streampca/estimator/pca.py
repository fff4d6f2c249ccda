"""`StreamPCA`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from streampca.arrays import Array
from streampca.errors import InputError, NoVarianceError
from streampca.estimator import columns
from streampca.pca import solver
from streampca.pca.datasets import ArrayData
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.linalg.projection import Decomposition
from streampca.pca.options import AUTO, DEFAULT_TOL, FitOptions
from streampca.pca.solver.start import padded
from streampca.pca.state import PCAState
from streampca.runtime import budget
from streampca.runtime.compute import Compute
from streampca.runtime.machine import n_cores

_SOLVERS = {"full": "tsqr", "randomized": "krylov"}  # As dask-ml and scikit-learn name them.


class StreamPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """PCA of dense data of any size: NumPy, memory-mapped, Zarr, HDF5 or Dask arrays.

    `n_components` is a count, a share of the variance up to 1.0, or None for all. `tol` is the
    excess reconstruction error wanted; 0 is the default. `memory` caps the working memory. `copy`,
    `batch_size` and `iterated_power` are accepted and not needed: the input is never changed, and
    blocks and passes are chosen to suit it.
    """

    _columns: columns.Columns
    components_: Array
    explained_variance_: Array

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        svd_solver: str = "auto",
        tol: float = DEFAULT_TOL,
        iterated_power: int | str = 0,
        random_state: Any = None,
        memory: str | int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.random_state = random_state
        self.memory = memory
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, x: Any, *, reset: bool) -> Any:
        """`x` as something that slices into 2-D arrays. A chunked array stays unread."""
        if not hasattr(x, "chunks") or hasattr(x, "dims"):
            return validate_data(self, x, reset=reset, ensure_all_finite=False)
        if _is_dask(x) and np.isnan(x.shape).any():
            x = x.copy().compute_chunk_sizes()
        if len(x.shape) != 2 or not all(x.shape) or np.dtype(x.dtype).kind not in "biuf":
            raise InputError(f"Expected a 2D array of numbers, got shape {x.shape} of {x.dtype}.")
        return validate_data(self, x, reset=reset, skip_check_array=True)

    def _options(self, most: int, n_features: int) -> FitOptions:
        k = most if self.n_components is None else self.n_components
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = 0 if seed is None else seed.randint(2**31 - 1)
        name = _SOLVERS.get(self.svd_solver, self.svd_solver)
        options = FitOptions(k, self.tol or DEFAULT_TOL, name, seed)
        if options.k == AUTO:
            raise InputError("n_components must be a count, a share of the variance, or None.")
        if options.fixed_k > n_features:
            raise InputError(f"n_components={k} is more than the {n_features} features.")
        return options

    def fit(self, X: Any, y: Any = None) -> Self:
        self._pca: PCAState | None = None
        return self.partial_fit(X)

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Update the model with more samples. A batch may be of any size."""
        earlier = getattr(self, "_pca", None)
        data = ArrayData(self._checked(X, reset=earlier is None))
        (n_features,), n_jobs = data.shape, self.n_jobs or -1
        most = self.n_components_ if earlier else min(data.n_images, n_features)
        options = self._options(most, n_features)
        memory_bytes = None if self.memory is None else budget.parse_bytes(self.memory)
        compute = Compute(memory_bytes, n_jobs if n_jobs > 0 else max(1, n_cores() + 1 + n_jobs))
        moments = columns.measure(data, compute)
        moments = self._columns.joined(moments) if earlier else moments
        try:
            if earlier:
                pca = solver.update(solver.ScatterOperator([earlier], data), options, compute)[0]
            else:
                pca = solver.fit(data, options, compute)
        except NoVarianceError:
            n_rows, sketch = moments.n_rows, np.zeros((N_PROBES, n_features))
            pca = PCAState(
                n_rows, n_rows, moments.mean, 0.0, np.eye(1, n_features), np.zeros(1), sketch, 1
            )
        self._pca, self._columns = pca, moments
        self._publish(pca, options, _float_type(data.dtype))
        if pca.error > options.tol:
            # The text has no figure, so that Python shows it once and not for each batch.
            cure = "Call fit on all the data, or raise tol." if earlier else "Raise tol."
            message = f"The estimated excess error, estimated_error_, is above tol. {cure}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _publish(self, pca: PCAState, options: FitOptions, dtype: type) -> None:
        """Past the data's rank come components of zero variance, so that shapes are as asked."""
        k, n_features = max(options.fixed_k, pca.k), len(pca.mean)
        variances = np.pad(pca.variances, (0, k - pca.k))
        self.components_ = padded(np.asarray(pca.components), k, np.random.default_rng(0)).astype(
            dtype
        )
        self.n_components_ = self._n_features_out = k
        self.n_samples_ = self.n_samples_seen_ = pca.n_images
        self.mean_ = pca.mean
        self.var_ = self._columns.squares / pca.n_images
        self.explained_variance_ = variances.astype(dtype)
        self.explained_variance_ratio_ = (variances / (pca.total_variance or 1)).astype(dtype)
        self.singular_values_ = np.sqrt(variances * (pca.n_images - 1)).astype(dtype)
        n_left = min(pca.n_images, n_features) - k
        left = max(pca.total_variance - variances.sum(), 0)
        self.noise_variance_ = left / n_left if n_left > 0 else 0.0
        self.estimated_error_ = pca.error

    def transform(self, X: Any) -> Any:
        """Codes: a lazy Dask array for a Dask input, and otherwise a NumPy array."""
        check_is_fitted(self)
        basis = self.components_
        if self.whiten:
            deviations = np.sqrt(self.explained_variance_)[:, None]
            basis = np.divide(basis, deviations, out=np.zeros_like(basis), where=deviations > 0)
        return _by_rows(
            functools.partial(_codes, self.mean_, basis), self._checked(X, reset=False), len(basis)
        )

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        codes = X if _is_dask(X) else check_array(X, ensure_2d=False)
        basis = self.components_
        basis = basis * np.sqrt(self.explained_variance_)[:, None] if self.whiten else basis
        return codes @ basis + self.mean_.astype(np.result_type(basis.dtype, codes.dtype))

    def _spectrum(self) -> tuple[Array, float]:
        """The model's variance along each component, and across them. All are above zero."""
        variances = self.explained_variance_.astype(np.float64)
        least = np.finfo(np.float64).eps * (variances[0] or 1)
        noise = max(float(self.noise_variance_), least)
        return np.maximum(variances, noise), noise

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999)."""
        check_is_fitted(self)
        score = functools.partial(_log_likelihoods, self.mean_, self.components_, *self._spectrum())
        return _by_rows(score, self._checked(X, reset=False), 1)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Array:
        """The model's D x D covariance, formed only here."""
        return self._matrix(1)

    def get_precision(self) -> Array:
        return self._matrix(-1)

    def _matrix(self, power: int) -> Array:
        check_is_fitted(self)
        (variances, noise), basis = self._spectrum(), self.components_
        across = noise**power if len(basis) < basis.shape[1] else 0.0
        matrix: Array = (basis.T * (variances**power - across)) @ basis
        return matrix + across * np.eye(len(matrix))


def _is_dask(x: Any) -> bool:
    return hasattr(x, "__dask_graph__") and hasattr(x, "map_blocks")


def _float_type(dtype: Any) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def _by_rows(function: Callable[[Array], Array], x: Any, width: int) -> Any:
    """`function` of each block of rows."""
    dtype = _float_type(x.dtype)
    if _is_dask(x):
        x = x.rechunk({1: -1})
        return x.map_blocks(function, chunks=(x.chunks[0], (width,)), meta=np.empty((0, 0), dtype))
    out, start = np.empty((x.shape[0], width), dtype), 0
    for _, rows in ArrayData(x).stream():
        out[start : start + len(rows)] = function(rows)
        start += len(rows)
    return out


def _codes(mean: Array, basis: Array, rows: Array) -> Array:
    rounded: Array = mean.astype(_float_type(rows.dtype))
    with np.errstate(invalid="ignore"):
        codes = Decomposition(rows, rounded, basis.astype(rounded.dtype, copy=False)).codes
    if not np.isfinite(codes).all():
        columns.check_finite(rows)
    codes -= basis @ (mean - rounded).astype(basis.dtype)
    return codes


def _log_likelihoods(
    mean: Array, basis: Array, variances: Array, noise: float, rows: Array
) -> Array:
    columns.check_finite(rows)
    parts, n_across = Decomposition(rows, mean, basis), len(mean) - len(basis)
    distances = np.square(parts.codes) @ (1 / variances)
    if n_across:
        distances += parts.residuals() / noise
    volume = np.log(variances).sum() + n_across * np.log(noise) + len(mean) * np.log(2 * np.pi)
    scores: Array = (-0.5 * (distances + volume)).astype(_float_type(rows.dtype))
    return scores[:, None]
