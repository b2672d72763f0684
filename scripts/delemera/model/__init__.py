"""A saved model: its preprocessing, network and calibration."""
