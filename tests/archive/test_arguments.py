"""Arguments as they come from a notebook."""

import json

import numpy as np
import pytest

import streampca
from tests.oracles import crops


@pytest.mark.usefixtures("no_fsync")
@pytest.mark.parametrize(("whole", "real"), [(np.int64, np.float32), (np.uint8, np.float64)])
def test_numpy_scalars_do_as_plain_numbers_do(tmp_path, whole, real):
    images = crops(40, 16, 16)

    def session(path, whole, real):
        archive = streampca.open(path, create=True, workers=whole(2), memory=np.int64(10**9))
        tiles = {"patches": (whole(8), whole(8)), "stride": whole(8), "every": whole(1)}
        fitting = {"tol": real(2**-10), "seed": whole(3)}
        answers = [archive.index(images[:30], whole(5), **tiles, **fitting)]
        archive.ingest(images[30:])
        answers += [archive.update(forget=real(0.5)), archive.fit(real(0.75), **fitting)]
        query = images[0, :8, :8]
        answers += archive.match(query, whole(2)) + archive.outliers(whole(2))
        answers += archive.reconstruct(query, k=whole(1)) + archive.duplicates(real(2))
        answers += archive.locate(images[0], whole(1), scales=(real(1), real(1)))
        answers.append(streampca.open(path, version=whole(3)).info())
        assert archive.rollback(whole(3)) == archive.history(whole(1))[0].version
        answers.append(archive.compact(grace_s=real(0)))
        labelled = streampca.Archive(f"{path}-labelled")
        labelled.index(images, whole(5), labels=np.arange(40) % 2, size=np.array([16, 16]))
        for k in (whole(2), np.array([2, 3], whole)):
            answers += labelled.evaluate(images, labels=np.arange(40) % 2, k=k, n=whole(1))
        answers += labelled.classify(images[0], method="subspace", k=whole(2), reject=real(9))
        return json.dumps([answer.to_json() for answer in answers]).replace(str(path), "")

    assert session(tmp_path / "a", whole, real) == session(tmp_path / "b", int, float)
