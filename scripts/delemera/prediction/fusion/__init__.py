"""One DSM from overlapping ones, each pixel weighed by its predicted error."""
