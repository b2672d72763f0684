"""The paper's Algorithm 1. Knows nothing of rasters or torch."""
