"""Reading, resampling and writing rasters."""
