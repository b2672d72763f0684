"""Error maps to chips, split by ground and normalised."""
