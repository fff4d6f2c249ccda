"""One peer's whole job, as a user would write it: load, fit, and save the model and the codes.

python benchmarks/peers.py SETTING IMAGES.npy K OUTPUT.npz, where SETTING is like "fbpca:150:2".
"""

import os
import sys

import numpy as np


def load(path):
    x = np.load(path, mmap_mode="r")
    return x.reshape(len(x), -1).astype(np.float32)


def sklearn(path, k, solver="auto", width=None, n_iterations=None):
    from sklearn.decomposition import PCA

    tuned = {} if solver == "auto" else {"svd_solver": solver, "copy": False}
    if width:
        tuned |= {"n_oversamples": width - k, "iterated_power": n_iterations}
        tuned["power_iteration_normalizer"] = "LU"  # Its default for so few ruins float32.
    pca = PCA(k, random_state=0, **tuned)
    codes = pca.fit_transform(load(path))
    return pca.components_, pca.explained_variance_, codes


def incremental(path, k, batch_size):
    from sklearn.decomposition import IncrementalPCA

    x, pca = np.load(path, mmap_mode="r"), IncrementalPCA(k, copy=False)
    batches = np.array_split(x.reshape(len(x), -1), len(x) // batch_size)
    for batch in batches:
        pca.partial_fit(batch.astype(np.float32))
    codes = np.concatenate([pca.transform(batch.astype(np.float32)) for batch in batches])
    return pca.components_, pca.explained_variance_, codes


def daskml(path, k, n_iterations):
    """Its power iterations are not normalised, so in float32 several of them overflow."""
    import dask.array as da
    from dask_ml.decomposition import PCA

    x = load(path)
    x = da.from_array(x, (max(1, 2**25 // x.shape[1]), -1), name=False)
    pca = PCA(k, svd_solver="randomized", iterated_power=n_iterations, random_state=0)
    codes = pca.fit_transform(x).compute()
    return pca.components_, pca.explained_variance_, codes


def fbpca(path, k, width, n_iterations):
    from fbpca import pca

    np.random.seed(0)
    x = load(path)
    x -= x.mean(axis=0, dtype=np.float64).astype(np.float32)
    left, values, right = pca(x, k, raw=True, n_iter=n_iterations, l=width)
    return right, values**2 / (len(x) - 1), left * values


def torch(path, k, width, n_iterations):
    import torch

    torch.manual_seed(0)
    x = torch.from_numpy(load(path))
    x -= x.mean(dim=0)
    left, values, right = torch.pca_lowrank(x, width, center=False, niter=n_iterations)
    values = values[:k]
    return right.T[:k].numpy(), (values**2 / (len(x) - 1)).numpy(), (left[:, :k] * values).numpy()


def import_faiss():
    """FAISS's own OpenBLAS falls back to a very slow kernel on processors newer than itself."""
    from threadpoolctl import threadpool_info

    kernel = next(i.get("architecture") for i in threadpool_info() if i["user_api"] == "blas")
    if kernel:
        os.environ["OPENBLAS_CORETYPE"] = kernel
    import faiss

    os.environ.pop("OPENBLAS_CORETYPE", None)
    return faiss


def faiss(path, k):
    faiss = import_faiss()
    x = load(path)
    pca = faiss.PCAMatrix(x.shape[1], k)
    pca.max_points_per_d = len(x)
    pca.train(x)
    codes = pca.apply(x)
    components = faiss.vector_to_array(pca.A).reshape(k, -1)
    return components, codes[:: 1 + len(x) // 10**6].var(axis=0, ddof=1, dtype=np.float64), codes


if __name__ == "__main__":
    setting, source, count, output = sys.argv[1:]
    name, *words = setting.split(":")
    arguments = [int(word) if word.isdigit() else word for word in words]
    basis, variances, all_codes = globals()[name](source, int(count), *arguments)
    np.savez(output, components=basis, variances=variances, codes=all_codes)
