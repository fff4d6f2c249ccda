"""Putting the subspace to work: classifying, locating, and finding duplicates and outliers."""
