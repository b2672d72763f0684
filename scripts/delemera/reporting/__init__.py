"""Figures and the report, made from stored results alone."""
