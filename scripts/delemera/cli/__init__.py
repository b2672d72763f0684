"""The `delemera` command: a file for each of its subcommands."""
