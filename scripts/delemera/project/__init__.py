"""A project before it runs: what `init` writes, and what `check` says of its inputs."""
