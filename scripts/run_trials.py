"""Run the diagnosis's trainings on dask. The `run_trials` rule starts this."""

from delemera.cluster.driver_command import run_driver

# Each local worker imports this file too, and needs none of the driver.
if __name__ == "__main__":
    from delemera.diagnosis.trials import run_trials

    run_driver(run_trials)
