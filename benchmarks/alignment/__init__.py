"""How well a DSM is placed on its LiDAR, by us and by xdem."""
