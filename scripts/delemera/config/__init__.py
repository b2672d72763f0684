"""The user's settings."""

from delemera.locations import WORKFLOW

CONFIG_FOLDER = WORKFLOW / "config"
