"""Arrays in, arrays out: no I/O and no Dask."""
