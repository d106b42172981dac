# The hooks run the tools in .venv, at the versions in constraints.txt. `make hooks` installs them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: snakefmt
        name: snakefmt
        entry: .venv/bin/snakefmt
        language: system
        files: ^Snakefile$|\.smk$
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(src|workflow/scripts)/.*\.py$
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^src/.*\.py$|^\.importlinter$
        pass_filenames: false
