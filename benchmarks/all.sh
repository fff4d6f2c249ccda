#!/bin/sh
# Every figure in docs/benchmarks.md: benchmarks/all.sh PYTHON. Set ORL to the faces' folder,
# and IMAGEDEDUP to a Python that has imagededup.
set -eu
python=${1:-python}
run() {
    script=$1
    shift
    "$python" "$(dirname "$0")/$script.py" "$@"
}
for script in fit products reader accuracy update ingest export match recognition service interfaces large; do
    run "$script"
done
for script in choose_k transforms denoise eof match_filters copies; do run "$script"; done
run embed rate
run embed rate --images 256 --size 4000x3000
run embed fidelity
run embed accuracy ${ORL:+--orl "$ORL"}
run embedding_search
jpegs=${TMPDIR:-/tmp}/streampca-copies
run copies_scale --folder "$jpegs" ${IMAGEDEDUP:+--peer "$IMAGEDEDUP"}
run moves "$jpegs"
run ingest_arrays --brief
run ingest_records
run tiffs "${TMPDIR:-/tmp}"
run tiffs "${TMPDIR:-/tmp}" ome hyperstack geotiff --gb 5 --repeats 1
for part in workers s3 compression; do run cluster "$part"; done
for part in growth commits billion; do run scale "$part"; done
if [ -n "${ORL:-}" ]; then
    for script in gaps outliers locate_clutter; do run "$script" "$ORL"; done
    run locate "$ORL" --scenes 100
    run locate "$ORL" --scenes 1000 --peer-scenes 0
    run locate "$ORL" --scales 0.5:2 --peer-scenes 0
fi
