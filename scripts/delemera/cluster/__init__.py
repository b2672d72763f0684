"""Running evaluations on dask workers."""
