"""Any task, on dask's workers."""
