"""From point clouds to a gridded surface."""
