"""What each way in has to load. `make lint` checks the direction of all imports."""

import subprocess
import sys

from tests.oracles import archive_of, crops


def loaded_by(code):
    program = f"import sys, numpy as np, streampca\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_estimator_loads_nothing_of_the_store():
    loaded = loaded_by("streampca.StreamPCA(2).fit(np.random.default_rng(0).random((600, 9)))")
    assert "streampca.pca.solver" in loaded
    assert not {"streampca.store", "streampca.sources", "streampca.archive"} & set(loaded)


def test_questions_load_neither_dask_nor_zarr(tmp_path):
    archive = archive_of(tmp_path, crops(3000, 16, 16))
    archive.fit(5)
    loaded = loaded_by(
        f"a, q = streampca.open({archive.store.name!r}), np.ones((99, 16, 16, 3), np.uint8)\n"
        "a.match(q), a.project(q), a.reconstruct(q), a.outliers(), a.duplicates(), a.info()"
    )
    assert "streampca.search.engine" in loaded
    assert not {"dask", "distributed", "zarr"} & set(loaded)
