"""Try a search's allocation for a few minutes. The `preflight` target starts this."""

from delemera.cluster.driver_command import run_driver

# Each local worker imports this file too, and needs none of the driver.
if __name__ == "__main__":
    from delemera.search.preflight import run_preflight

    run_driver(run_preflight)
