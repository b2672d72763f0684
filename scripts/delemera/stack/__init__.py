"""Overlapping DSMs as one stack: surveyed once, registered once, and read tile by tile."""
