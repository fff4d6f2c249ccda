"""Algebra on a few long rows, (m, D), through their small Gram matrices."""

import numpy as np

from streampca.arrays import Array, Rows
from streampca.pca.linalg import slabs

# A Gram matrix in float64 resolves eigenvalues down to this share of its largest: 1e4 times
# the machine epsilon, which leaves them right to about 1e-4.
GRAM_RESOLUTION = 1e-12
# A QR factor holds their roots to the same share, and so reaches its square.
QR_RESOLUTION = GRAM_RESOLUTION**2
_SMALL_TRIANGLE = 48  # Chosen: rows for which halving saves less than its calls cost.


def inner(a: Rows, b: Rows) -> Array:
    """`a @ b.T`, multiplied in the rows' own precision and summed in float64."""
    out = np.zeros((len(a), len(b)))
    for part in slabs.over(lambda run: a[:, run] @ b[:, run].T, a.shape[1], out.size):
        out += part
    return out


def combine_rows(weights: Array, rows: Array, out: Array | None = None) -> Array:
    """`weights @ rows`, in the rows' precision. `out` may be `rows`."""
    combined = np.empty((len(weights), rows.shape[1]), rows.dtype) if out is None else out
    weights = weights.astype(rows.dtype, copy=False)
    n_values, work = rows.shape[1], weights.size
    slabs.each(lambda run: np.matmul(weights, rows[:, run], out=combined[:, run]), n_values, work)
    return combined


def add_combined_rows(total: Array, weights: Array, rows: Array) -> None:
    """`total += weights @ rows`, with no temporary of that size."""
    weights = weights.astype(rows.dtype, copy=False)

    def add(run: slice) -> None:
        part = total[:, run]  # Adding is slow unless both lie the same way in memory.
        part += np.matmul(weights, rows[:, run], out=np.empty_like(part))

    slabs.each(add, rows.shape[1], weights.size)


def combined_gram(weights: Array, rows: Array) -> Array:
    """The Gram matrix of `weights @ rows`, with no temporary of that size."""
    weights, out = weights.astype(rows.dtype, copy=False), np.zeros((len(weights),) * 2)

    def gram(run: slice) -> Array:
        combined: Array = weights @ rows[:, run]
        return combined @ combined.T

    for part in slabs.over(gram, rows.shape[1], weights.size):
        out += part
    return out


def combined_triangle(weights: Array, rows: Array) -> Array:
    """R such that `R.T @ R` is `combined_gram`, found without squaring."""
    factor: Array = np.empty((0, len(weights)))
    for run in slabs.runs(rows.shape[1], max(1024, 2 * len(weights))):
        factor = triangle(np.concatenate([factor, (weights @ rows[:, run]).T]))
    return factor


def triangle(matrix: Array) -> Array:
    """The R of a QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def eigen(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues of a symmetric matrix, largest first, and its eigenvectors as rows."""
    try:
        values, vectors = np.linalg.eigh(matrix)
    except np.linalg.LinAlgError:
        from scipy.linalg import eigh

        values, vectors = eigh(matrix, driver="ev")
    return values[::-1], vectors.T[::-1]


def right_singular(matrix: Array) -> tuple[Array, Array]:
    """Singular values, largest first, and right singular vectors as rows."""
    try:
        _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        from scipy.linalg import svd

        _, values, vectors = svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return values, vectors


def resolution(rows: Rows) -> float:
    """The least share of a Gram matrix's largest eigenvalue that is not rounding noise."""
    return 4e-7 if rows.dtype == np.float32 else GRAM_RESOLUTION


def inverse_root(gram: Array) -> Array:
    """The inverse of the Cholesky factor."""
    return _inverse_of_lower(np.linalg.cholesky(gram))


def _inverse_of_lower(lower: Array) -> Array:
    """By halves, so that matrix products do the work. NumPy has no triangular solver."""
    if len(lower) <= _SMALL_TRIANGLE:
        return np.linalg.inv(lower)
    half, inverse = len(lower) // 2, np.zeros_like(lower)
    first, second = _inverse_of_lower(lower[:half, :half]), _inverse_of_lower(lower[half:, half:])
    inverse[:half, :half], inverse[half:, half:] = first, second
    inverse[half:, :half] = -second @ (lower[half:, :half] @ first)
    return inverse


def cholesky_qr(rows: Array) -> Array:
    """Nearly orthonormal rows made orthonormal in place, earlier rows moving least."""
    return combine_rows(inverse_root(inner(rows, rows)), rows, out=rows)


def orth(rows: Array, of_gram: tuple[Array, Array] | None = None, most: int | None = None) -> Array:
    """An orthonormal basis of the rows' span, strongest first, without what is only rounding.

    `of_gram` is `eigen` of their Gram matrix, where that is known.
    """
    values, vectors = of_gram or eigen(inner(rows, rows))
    keep = np.flatnonzero(values > 8 * resolution(rows) * values.max(initial=0))[:most]
    return cholesky_qr(combine_rows(vectors[keep] / np.sqrt(values[keep])[:, None], rows))


def extension(basis: Array, rows: Array) -> Array:
    """Orthonormal rows that extend an orthonormal `basis` to span `rows`. Overwrites `rows`."""
    # Measured against its own length, a row that lies in the span leaves only rounding noise.
    for least in (1e-30, 10 * resolution(rows)):
        lengths = np.sqrt(np.vecdot(rows, rows))
        rows *= np.where(lengths > least, 1 / np.maximum(lengths, least), 0)[:, None]
        add_combined_rows(rows, -inner(rows, basis), basis)
    # A row that the second projection shortened again is noise inside the span.
    rows[np.vecdot(rows, rows) < 0.5] = 0
    rows = orth(rows)[: basis.shape[1] - len(basis)]
    add_combined_rows(rows, -inner(rows, basis), basis)
    return rows


def extended(basis: Array, rows: Array) -> Array:
    return np.concatenate([basis, extension(basis, rows)])


def gram_root(gram: Array) -> Array:
    """Short rows that have this Gram matrix, each right in proportion to its own length."""
    lengths = np.sqrt(np.diag(gram))
    units = np.where(lengths > 0, lengths, 1)
    values, vectors = eigen(gram / units / units[:, None])
    rows: Array = lengths[:, None] * vectors.T * np.sqrt(np.maximum(values, 0))
    return rows


def extremes(rows: Array) -> Array:
    """The first of each row's largest entries. Those that only rounding tells apart are equal."""
    found = np.empty(len(rows))
    for number, row in enumerate(rows):
        sizes = np.abs(row)
        found[number] = row[np.argmax(sizes >= sizes.max() * (1 - 1e-5))]
    return found


def signs(rows: Array, overlaps: Array) -> Array:
    """What makes each row agree with the earlier row that it most resembles, given `overlaps`.

    Where it resembles none, its extreme entry is to be positive.
    """
    found = np.zeros(len(rows))
    for number, overlap in enumerate(overlaps if overlaps.size else ()):
        # The same place wins where it is still alike, so a user's column keeps its direction.
        alike = number < len(overlap) and abs(overlap[number]) > 0.1
        found[number] = overlap[number if alike else np.argmax(np.abs(overlap))]
    for number in np.flatnonzero(np.abs(found) <= 0.1).tolist():
        found[number] = extremes(rows[number : number + 1])[0]
    return np.where(found < 0, -1, 1)


def flip_signs(basis: Array, previous: Rows | None = None) -> Array:
    """Give the rows their `signs`, in place."""
    overlaps = np.empty(0) if previous is None else inner(basis, previous)
    for number in np.flatnonzero(signs(basis, overlaps) < 0):
        np.negative(basis[number], out=basis[number])
    return basis
