"""Float64 answers, and data with planted ones."""

import functools

import numpy as np

import streampca


def rows_of(images):
    return np.asarray(images, np.float64).reshape(len(images), -1)


def spectrum(images, weights=None):
    """(mean, centred and weighted rows, every variance)."""
    x = rows_of(images)
    weights = np.ones(len(x)) if weights is None else weights / weights.mean()
    mean = x[0] + np.average(x - x[0], axis=0, weights=weights)
    x = (x - mean) * np.sqrt(weights / (len(x) - 1))[:, None]
    gram = x.T @ x if len(x) > x.shape[1] else x @ x.T
    variances = np.linalg.eigvalsh(gram)[::-1]
    if variances[len(variances) // 8] < 1e-10 * variances[0]:  # Lost in the Gram matrix's rounding.
        variances = np.linalg.svdvals(x) ** 2
    return mean, x, variances


def errors(model, exact):
    """(excess error, variance error), having checked what must be exact."""
    mean, x, variances = exact
    basis, k = model.components.astype(np.float64), model.n_components
    np.testing.assert_allclose(basis @ basis.T, np.eye(k), atol=2e-6)
    np.testing.assert_allclose(model.mean, mean, rtol=1e-12, atol=1e-6 * np.sqrt(variances[0]))
    np.testing.assert_allclose(model.total_variance, variances.sum(), rtol=1e-6)
    assert model.n_images == len(x)
    axes = np.linalg.qr(basis.T)[0]
    left, least = np.square(x - x @ axes @ axes.T).sum(), variances[k:].sum()
    excess = (left - least) / max(least, 1e-13 * variances[0])
    return excess, np.abs(model.explained_variance / variances[:k] - 1).max()


def assert_contract(model, exact, tol=3e-4):
    excess, variance = errors(model, exact)
    assert excess <= tol
    assert variance <= 0.01
    assert excess <= 3 * model.estimated_error + 1e-9


def planted(n_images, n_values, deviations, seed=0):
    """Rows whose variances are exactly the squares of `deviations`, and their axes."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((n_images, len(deviations)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(n_images - 1)
    axes = np.linalg.qr(rng.standard_normal((n_values, len(deviations))))[0].T
    return (scores * deviations) @ axes, axes


def planted_matrix(eigenvalues, n_values, seed=0):
    """A symmetric matrix with those eigenvalues and zeros, and its eigenvectors as rows."""
    axes = np.linalg.qr(np.random.default_rng(seed).standard_normal((n_values,) * 2))[0].T
    return axes.T * np.pad(eigenvalues, (0, n_values - len(eigenvalues))) @ axes, axes


def unlike_features(n_rows, n_features, seed=0):
    """Correlated features, eight on scales from 1e7 to 0.01, and any others below those."""
    rng = np.random.default_rng(seed)
    scales = np.r_[np.logspace(7, -2, 8), 1e-3 / np.arange(1, n_features - 7)]
    mixing = np.eye(n_features) + rng.normal(0, 0.5 / np.sqrt(n_features), (n_features,) * 2)
    return (rng.standard_normal((n_rows, n_features)) @ mixing + 3) * rng.permutation(scales)


def classes(n_images, side, seed=0):
    """uint8 images of ten classes, in order. Each has its own mean and axes, and shares others."""
    deviations, n_each = 150 / np.arange(1, 201) ** 0.75, n_images // 10
    shared = planted(n_images, side**2, deviations, [seed, 10])[0]
    own = [planted(n_each, side**2, deviations, [seed, number])[0] for number in range(10)]
    means = np.random.default_rng(seed).normal(128, 12, (10, side**2))
    rows = shared + np.concatenate(own) + np.repeat(means, n_each, axis=0)
    return np.rint(rows).clip(0, 255).astype(np.uint8).reshape(n_images, side, side)


@functools.cache
def _photographs():
    from skimage import data

    return [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]


def crops(n_images, height, width, seed=0):
    """Colour crops of the photographs that scikit-image bundles, sorted by photograph."""
    rng, found = np.random.default_rng(seed), []
    for number in range(n_images):
        photo = _photographs()[number * 4 // n_images]
        y, x = rng.integers(len(photo) - height), rng.integers(photo.shape[1] - width)
        found.append(photo[y : y + height, x : x + width])
    return np.array(found)


def archive_of(path, images, **options):
    archive = streampca.open(path / "store.zarr", create=True, **options)
    archive.ingest(images)
    return archive
