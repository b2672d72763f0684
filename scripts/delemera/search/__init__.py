"""The search driver: evolution, training and the cluster put together."""
