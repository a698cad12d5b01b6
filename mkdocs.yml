site_name: captum-gefa
site_dir: output/manual
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}  # the keywords of **options are in no signature
            extensions: [docs/filled_docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_root_toc_entry: true
            separate_signature: true
            merge_init_into_class: true
            show_source: false
            show_bases: false
            inherited_members: true
nav:
  - index.md
  - Tutorials:
      - tutorials/credit.md
      - tutorials/image.md
      - tutorials/citations.md
      - tutorials/comparing.md
  - How-to guides:
      - how-to/captum.md
      - how-to/shap.md
      - how-to/budget.md
      - how-to/plots.md
      - how-to/text.md
      - how-to/language-models.md
      - how-to/served.md
      - how-to/images.md
      - how-to/recipes.md
      - how-to/importance.md
      - how-to/interactions.md
      - how-to/causal.md
      - how-to/ranking.md
      - how-to/datasets.md
      - how-to/trained-explainers.md
      - how-to/gpu.md
      - how-to/quantus.md
      - how-to/benchmark.md
      - how-to/benchmark-data.md
      - how-to/paper.md
  - Reference:
      - measurements.md
      - reference/glossary.md
      - reference/models.md
      - reference/estimator.md
      - reference/classical.md
      - reference/benchmark.md
      - reference/report.md
      - reference/files.md
      - reference/api.md
      - contributing.md
