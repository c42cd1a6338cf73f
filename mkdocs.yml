site_name: jaxtp
site_description: Exact posteriors of wide Bayesian neural networks, and their distance to the limit
theme:
  name: readthedocs
exclude_docs: "*.py"
nav:
  - Getting started: index.md
  - The model: model.md
  - Priors: priors.md
  - Labels, counts and outliers: likelihoods.md
  - Networks: networks.md
  - Your own network and method: own.md
  - Kernels: kernels.md
  - Samplers: samplers.md
  - Distances: distances.md
  - The 1/n term: expansion.md
  - Convergence rates: rates.md
  - Sweeps: sweeps.md
  - GPUs and clusters: clusters.md
  - From a sweep to a paper: paper.md
  - Results in a notebook: results.md
  - Regression: regression.md
  - Tables: tables.md
  - Precision and troubleshooting: troubleshooting.md
  - Benchmarks: benchmarks.md
  - API: api.md
  - Contributing: contributing.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            extensions:
              - docs/spell_out_options.py
