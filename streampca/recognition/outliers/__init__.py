"""Finding the stored images that do not belong, or whose labels do not.

`ranking` scores every image from its codes, against the `reference` sample for the overall score.
`flatness` shortlists the images that may be blank or noise, and `kinds` tells from their pixels.
`labels` takes a vote among each image's `neighbours`.
"""

from streampca.recognition.outliers.find import MEASURES, outliers
from streampca.recognition.outliers.records import Outlier

__all__ = ["MEASURES", "Outlier", "outliers"]
