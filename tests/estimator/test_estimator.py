import functools
import pickle
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streampca import StreamPCA
from streampca.errors import InputError
from streampca.estimator import columns
from streampca.pca.datasets import ArrayData
from streampca.runtime.compute import Compute
from tests.oracles import planted, unlike_features

FITTED = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_features_in_",
]


@pytest.fixture(scope="module")
def x():
    return planted(900, 40, 9 / np.arange(1, 41))[0] + 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("options", [{}, {"n_components": 1, "whiten": True}])
def test_scikit_learns_own_checks(options):
    results = check_estimator(StreamPCA(**options))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "options", [{}, {"n_components": 0.9}, {"n_components": 8, "whiten": True}]
)
def test_it_agrees_with_an_exact_pca(x, options):
    ours, theirs = StreamPCA(**options).fit(x), PCA(**options, svd_solver="full").fit(x)
    for name in FITTED:
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name
        )
    codes = theirs.transform(x)
    np.testing.assert_allclose(ours.transform(x), codes, atol=1e-6)
    np.testing.assert_allclose(
        ours.inverse_transform(codes), theirs.inverse_transform(codes), atol=1e-6
    )
    if not options.get("whiten"):
        np.testing.assert_allclose(ours.score_samples(x), theirs.score_samples(x), rtol=1e-7)
        np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-6)
        np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-6)


def test_partial_fit_takes_any_batches(x):
    ours = StreamPCA(5, batch_size=10)
    for batch in np.split(x, [1, 3, 4, 300, 899]):
        assert ours.partial_fit(batch).transform(batch).shape == (len(batch), 5)
        ours = pickle.loads(pickle.dumps(ours))
    theirs = IncrementalPCA(5).partial_fit(x)
    for name in ("explained_variance_", "mean_", "var_", "n_samples_seen_", "noise_variance_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    np.testing.assert_allclose(np.abs(ours.components_), np.abs(theirs.components_), atol=1e-7)


def test_whitening_past_the_rank_gives_zeros():
    x = planted(50, 20, [3, 2])[0]
    codes = StreamPCA(4, whiten=True).fit_transform(x)
    np.testing.assert_allclose(codes.std(axis=0, ddof=1), [1, 1, 0, 0], atol=1e-9)


@pytest.mark.parametrize("how", ["auto", "full", "in batches"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1000, 8), (2000, 150), (60, 900)])
def test_features_on_very_different_scales(how, dtype, shape):
    x = unlike_features(*shape).astype(dtype)
    pca = StreamPCA(8, whiten=True, svd_solver="full" if how == "full" else "auto")
    for batch in np.split(x, 4 if how == "in batches" else 1):
        pca.partial_fit(batch)
    exact = PCA(8, svd_solver="full").fit(x.astype(np.float64)).explained_variance_
    assert exact[-1] < 1e-17 * exact[0]
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-5)
    np.testing.assert_allclose(np.cov(pca.transform(x).T), np.eye(8), atol=1e-3)


def test_one_point_zero_is_all_the_variance(x):
    counts = [StreamPCA(k).fit(x).n_components_ for k in (1, np.int64(1), 1.0, np.float32(1))]
    assert counts == [1, 1, 40, 40]
    pca = StreamPCA(1.0)
    assert [pca.partial_fit(rows).n_components_ for rows in np.split(x, [5, 20])] == [4, 19, 40]


@pytest.mark.parametrize("name", ["n_components", "tol", "random_state"])
def test_a_parameter_that_is_no_number_is_refused(x, name):
    with pytest.raises(InputError, match=r"must be a .*number.*, not '3'"):
        StreamPCA(**{name: "3"}).fit(x)


def test_a_dask_input_gives_a_lazy_output(x):
    reads = []
    lazy = da.from_array(x, (250, 16)).map_blocks(lambda b: reads.append(1) or b, meta=x[:0, :0])
    pca = StreamPCA(4).fit(lazy)
    reads.clear()
    codes = pca.transform(lazy)
    rebuilt = pca.inverse_transform(codes)
    assert isinstance(rebuilt, da.Array)
    assert not reads
    np.testing.assert_allclose(codes.compute(), PCA(4).fit_transform(x), atol=1e-5)
    np.testing.assert_allclose(rebuilt.compute(), pca.inverse_transform(codes.compute()))
    assert pca.score(lazy) == pytest.approx(pca.score(x))
    assert StreamPCA(2).fit(lazy[lazy[:, 0] > 3]).n_samples_ == (x[:, 0] > 3).sum()


@pytest.mark.parametrize("form", ["memmap", "zarr", "dask"])
def test_large_arrays_are_never_loaded(tmp_path, form):
    tile, axes = planted(2000, 1000, [50, 30, 20])
    large = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (50_000, 1000))
    large.reshape(25, 2000, 1000)[:] = tile + np.random.default_rng(0).normal(0, 0.1, tile.shape)
    if form != "memmap":
        large = zarr.create_array(
            tmp_path / "x.zarr", data=large, chunks=(1000, 500), compressors=None
        )
    tracemalloc.start()
    try:
        pca = StreamPCA(3, n_jobs=2).fit(da.from_zarr(large) if form == "dask" else large)
        assert pca.transform(large).shape == (50_000, 3)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(np.abs(pca.components_ @ axes.T), np.eye(3), atol=1e-3)


def test_in_a_pipeline_under_a_grid_search():
    pipeline = make_pipeline(StreamPCA(), RidgeClassifier())
    search = GridSearchCV(pipeline, {"streampca__n_components": [2, 30]}, cv=3)
    search.fit(*load_digits(return_X_y=True))
    assert search.best_params_ == {"streampca__n_components": 30}
    assert search.best_score_ > 0.85
    assert search.best_estimator_[0].get_feature_names_out()[-1] == "streampca29"


def test_the_columns_of_several_tasks_are_measured_by_a_graph(monkeypatch):
    graphs, real = [], Compute.run_graph
    monkeypatch.setattr(Compute, "run_graph", lambda *args: graphs.append(args[1]) or real(*args))
    x = np.random.default_rng(0).integers(0, 256, (4200, 1000), np.uint8)
    found = columns.measure(ArrayData(x), Compute(workers=2))
    assert [len(graph.counts) for graph in graphs] == [2]
    np.testing.assert_allclose(found.squares / 4200, x.var(axis=0), rtol=1e-4)


def test_errors_that_add_up_past_the_tolerance_bring_a_warning():
    x, pca = np.random.default_rng(0).normal(size=(1500, 300)), StreamPCA(5)
    with warnings.catch_warnings(action="error"):
        pca.fit(x)
    with pytest.warns(ConvergenceWarning, match="estimated excess error"):
        pca = functools.reduce(StreamPCA.partial_fit, np.split(x, 6), StreamPCA(5))
    assert pca.estimated_error_ > pca.tol
