"""Faults planted in a user's own steps, bands and network."""
