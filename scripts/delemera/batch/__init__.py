"""Batch jobs on Slurm and LSF, and the machines that run them."""
