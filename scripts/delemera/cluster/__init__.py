"""Any task on dask's workers, and the batch jobs on Slurm and LSF that hold them."""
