site_name: flowsim
strict: true
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: "*.py\n__pycache__/"
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - flowsim: index.md
  - Guides:
      - guides/start.md
      - guides/variational.md
      - guides/quench.md
      - guides/noisy-device.md
      - guides/wide-circuit.md
      - guides/cluster.md
      - guides/ci.md
      - guides/publish.md
      - guides/aer-and-lightning.md
  - Topics:
      - choosing.md
      - methods.md
      - accuracy.md
      - experiments.md
      - noise.md
      - hamiltonians.md
      - studies.md
      - archives.md
      - planning.md
      - gpus.md
      - dask.md
      - mpi.md
      - performance.md
  - Reference:
      - config.md
      - gates.md
      - conventions.md
      - files.md
      - openqasm.md
      - limits.md
      - commands.md
      - lint.md
      - results.md
      - python.md
      - glossary.md
  - The project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
