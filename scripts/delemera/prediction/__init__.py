"""Rating a whole DSM with a saved model, where there is no LiDAR."""
