"""The `delemera` command."""
