"""Training, scoring and saving a network."""
