"""Index images on a Dask cluster, into a store on S3.

    python examples/cluster_s3.py tcp://SCHEDULER:8786 s3://BUCKET/store.zarr [SOURCE...]

Keys come from the usual places, such as AWS_ACCESS_KEY_ID, here and on every worker. For another
S3 server, set AWS_ENDPOINT_URL. Without sources, the workers make random images.
"""

import os
import sys

import dask.array as da

import streampca

scheduler, store, *sources = sys.argv[1:]
options = {"endpoint_url": os.environ.get("AWS_ENDPOINT_URL")}  # Options travel with the tasks.
if not sources:
    rng = da.random.default_rng(0)
    stripes = rng.integers(0, 256, (2000, 1, 16), chunks=(500, 1, 16))
    sources = [(stripes * da.ones((1, 16, 1))).astype("uint8")]

with streampca.open(
    store, create=True, scheduler=scheduler, storage_options=options, progress=sys.stderr.isatty()
) as archive:
    print(archive.index(sources, k=16).model)
    for match in archive.match(archive.images[0].compute(), n=3)[0].matches:
        print(f"{match.distance:12,.0f}  {match.name}")
