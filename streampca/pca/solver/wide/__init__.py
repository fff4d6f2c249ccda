"""The solver on the short side, for far fewer images than values. See docs/method-fitting.md.

The scatter matrix is M'M, for a matrix M with a row for each image. Here the iterate Q is as long
as a column of M, and the components come from the rows of W = Q M. Tasks make and read W in runs
of columns, so nothing of its size has to be in memory.
"""
