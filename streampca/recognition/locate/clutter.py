"""The score that a scene's clutter reaches by chance, judged from the scene's own lesser peaks.

No fixed score would do: clutter reaches 0.3 against faces and 0.5 against shoes. But the scores of
the best distinct places fall with their rank much alike everywhere, nearly as a power of it. So
each place foretells the best that clutter can do.
"""

from collections.abc import Sequence

import numpy as np

from streampca.recognition.locate.boxes import Box, suppress

N_PEAKS = 384  # A fixed number of the sweep's best, so that the verdict does not depend on -n.
_FIRST_RANK, _N_PLACES = 2, 24  # The place after the best is often the object's own flank.
# Calibrated on the scenes of `benchmarks/locate_clutter.py --calibration` that lack the object, so
# that the best box passes in 1 of 20.
_DECAY, _MARGIN = 0.13, 1.25
_COPY = 0.9  # A box this like a stored image is no accident, however many more the scene has.


def clutter_score(peaks: Sequence[Box]) -> float | None:
    """None where the scene has too few distinct places to tell. `peaks` come best first."""
    places = suppress(peaks[:N_PEAKS], _N_PLACES, nested=False)
    scores = np.array([place.score for place in places[_FIRST_RANK:]])
    if not len(scores):
        return None
    foretold = scores * (_FIRST_RANK + np.arange(len(scores))) ** _DECAY
    # The least of them, as further objects raise those of the first ranks.
    return min(_MARGIN * float(foretold.min()), _COPY)
