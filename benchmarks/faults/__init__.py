"""Faults planted in demo towns and in San Fernando, to measure the diagnosis."""
