"""Faults in the data that training cannot reveal, found from the rasters alone."""
