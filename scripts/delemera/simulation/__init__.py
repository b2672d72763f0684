"""A generated town, its LiDAR, and stereo DSMs matched from rendered images."""
