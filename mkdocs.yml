site_name: bambi-circmix
site_description: Mixtures of directions for Bambi
strict: true
use_directory_urls: false  # so that the built pages open without a web server
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
extra_css: [style.css]

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # parse the source; do not import the package
            docstring_style: numpy
            docstring_options:
              # The families document the keywords of **options by name, some without a type.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            extensions: [docs/griffe_extension.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Build a model:
      - data.md
      - formulas.md
      - structures.md
      - priors.md
  - Fit and check:
      - fitting.md
      - predictive-checks.md
      - comparing.md
  - Report:
      - results.md
      - model.md
      - plots.md
      - saving.md
  - Other packages:
      - bambi.md
      - brms.md
  - Reference:
      - api.md
      - validation.md
      - speed.md
      - architecture.md
