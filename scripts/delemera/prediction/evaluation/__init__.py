"""A saved model scored against new LiDAR."""
