site_name: keras-lss
site_description: Latent-space supervision in Keras 3
strict: true
theme: readthedocs
hooks: [docs/reference_hook.py]
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            members_order: source
            merge_init_into_class: true
            docstring_options: { warnings: false }
nav:
  - Start: index.md
  - Build a model:
      - keras.md
      - parts.md
      - python.md
  - Train on your own task:
      - text.md
      - data.md
      - sequences.md
      - graphs.md
      - grids.md
      - circuits.md
      - netlists.md
  - Run experiments:
      - commands.md
      - recipes.md
      - training.md
      - studies.md
      - inside.md
      - serving.md
  - Check a claim:
      - paper.md
      - proof.md
      - results.md
  - Reference:
      - reference/commands.md
      - reference/recipes.md
      - reference/python.md
      - architecture.md
