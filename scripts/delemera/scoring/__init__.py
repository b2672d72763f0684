"""Every score: errors by predictor and block, their intervals, and samples of pixels."""
