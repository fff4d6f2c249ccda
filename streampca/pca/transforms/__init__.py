"""Transforms: the fixed functions that turn an image's pixels into the vector that PCA sees.

Because a transform looks at one image at a time, and never changes under a model, all that holds
for pixels holds for vectors too: exact sums, updates, and the bound that makes search exact.
"""
