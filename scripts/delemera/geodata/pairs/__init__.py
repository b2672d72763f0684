"""Ready-made pairs: rows that bring their own error map, and need no LiDAR."""
