site_name: scalable_pot
site_description: Positive-unlabeled learning by partial optimal transport, on Dask and Zarr
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - Examples:
      - A weekly call list: examples/call_list.md
      - Choosing training data: examples/training_data.md
      - A cluster job: examples/cluster_job.md
  - Making a list:
      - Python: python.md
      - The command: command.md
      - Inputs: inputs.md
      - Refining: refining.md
      - A list that covers: cover.md
  - After the list:
      - Exports: exports.md
      - Quality and verdicts: quality.md
      - The report and new rows: report.md
  - The transport:
      - Which method: methods.md
      - The exact method: exact.md
      - Cost matrices: costs.md
      - The paper: paper.md
  - On a cluster:
      - Failures and resuming: failures.md
      - Deployment: deployment/README.md
      - Docker: deployment/docker.md
      - Kubernetes: deployment/kubernetes.md
      - Slurm: deployment/slurm.md
      - TLS: deployment/tls.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Functions and classes: reference.md
      - The result store: result-store.md
      - Glossary: glossary.md
      - Architecture: architecture.md

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
