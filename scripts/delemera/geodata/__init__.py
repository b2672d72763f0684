"""Point clouds and rasters to error maps. Never imports torch, dask or xarray."""
