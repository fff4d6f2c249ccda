"""imagededup's pHash at its defaults: python benchmarks/copies_peer.py FOLDER HASHES.json

It writes the hashes as soon as it has them, and then prints each file's duplicates as JSON.
With HASHES.json alone, it prints the seconds that its search would take, from 100 of its queries.
"""

import importlib.util
import json
import os
import sys
import time
import types
from pathlib import Path


def phash():
    """Without running two `__init__` modules, which import PyTorch for the neural methods alone."""
    root = Path(importlib.util.find_spec("imagededup").origin).parent
    for name in ("methods", "utils"):
        package = sys.modules[f"imagededup.{name}"] = types.ModuleType(f"imagededup.{name}")
        package.__path__ = [str(root / name)]
    from imagededup.methods.hashing import PHash

    return PHash(verbose=False)


def find(folder, path):
    start, hasher = time.perf_counter(), phash()
    hashes = hasher.encode_images(folder, recursive=True)
    Path(path).write_text(json.dumps({"seconds": time.perf_counter() - start, "hashes": hashes}))
    print(json.dumps(hasher.find_duplicates(encoding_map=hashes)))


def project(path):
    """Each query scans all the hashes, and the cores share the queries."""
    hasher, hashes = phash(), json.loads(Path(path).read_text())["hashes"]
    from imagededup.handlers.search.brute_force_cython import BruteForceCython

    searcher, start = BruteForceCython(hashes, hasher.hamming_distance), time.perf_counter()
    for query in list(hashes.values())[:100]:
        searcher.search(query)
    print((time.perf_counter() - start) / 100 * len(hashes) / os.cpu_count())


if __name__ == "__main__":
    (find if len(sys.argv) == 3 else project)(*sys.argv[1:])
