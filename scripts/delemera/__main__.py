"""`python -m delemera` is the `delemera` command."""

from delemera.cli.main import main

if __name__ == "__main__":
    main()
