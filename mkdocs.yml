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
            docstring_options: {warnings: false}  # shared parameters are described once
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
  - Explaining:
      - models.md
      - captum.md
      - shap.md
      - text.md
      - language-models.md
      - served.md
      - images.md
      - causal.md
      - ranking.md
      - learned.md
      - classical.md
      - results.md
      - interactions.md
      - importance.md
      - plots.md
  - At scale:
      - datasets.md
      - gpu.md
      - speed.md
  - Judging:
      - quantus.md
      - benchmark.md
      - benchmark-data.md
      - benchmark-explainers.md
      - benchmark-report.md
      - benchmark-results.md
      - paper.md
      - paper-images.md
  - Reference:
      - estimator.md
      - api.md
      - contributing.md
