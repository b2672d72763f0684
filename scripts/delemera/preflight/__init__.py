"""A few minutes' trial of a search's allocation, before hours of it are spent."""
