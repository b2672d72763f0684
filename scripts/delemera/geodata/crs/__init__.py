"""Coordinate systems, vertical datums and distances on the ground."""
