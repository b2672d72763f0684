"""`SNAKEFILE`, by the name that users' own Snakefiles import."""

from delemera.core.locations import SNAKEFILE

__all__ = ["SNAKEFILE"]
