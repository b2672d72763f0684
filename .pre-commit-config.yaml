# The quick part of `make lint`, with the versions that `make setup` pins.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: snakefmt
        name: snakefmt
        entry: .venv/bin/snakefmt
        language: system
        files: ^(Snakefile|rules/.*\.smk)$
      - id: lint-imports
        name: layers
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
