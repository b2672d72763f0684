"""Train and score every fold on dask. The `run_folds` rule starts this."""

from delemera.cluster.driver_command import run_driver

# Each local worker imports this file too, and needs none of the driver.
if __name__ == "__main__":
    from delemera.diagnosis.cross_validation import cross_validate

    run_driver(cross_validate)
