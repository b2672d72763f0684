"""Train on a mended project and its original, in pairs. `delemera fix` starts this."""

from delemera.cluster.driver_command import run_driver

# Each local worker imports this file too, and needs none of the driver.
if __name__ == "__main__":
    from delemera.mending.comparison import run_comparison

    run_driver(run_comparison)
