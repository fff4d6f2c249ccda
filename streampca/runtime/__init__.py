"""Where work runs, and in how much memory: threads, processes, Dask, the budget and progress."""
