site_name: Triskel
site_description: Joint statistics, training and prediction on data that no party may show the others
strict: true
# So that the built pages open from a folder, with no server.
use_directory_urls: false

theme:
  name: material
  # The pages load nothing from other hosts.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [tools/reference.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - How to:
      - Analyse tables with no code: tables.md
      - Ask in SQL: sql.md
      - Fit regressions and survival curves: statistics.md
      - Say what your table holds: codebooks.md
      - Run JAX on shares: jax.md
      - Run an ONNX model: onnx.md
      - Choose types from samples: calibration.md
      - Serve and tune a model: serving.md
      - Work with millions of rows: scale.md
      - Deploy workers: deployment.md
      - Review and audit requests: approving.md
      - Approve a study once: studies.md
      - Come from Moose: moose.md
      - Keep secrets between runs: saved-secrets.md
  - Writing programs:
      - language.md
      - running.md
      - numbers.md
      - formulas.md
      - storage.md
  - Background:
      - how-it-works.md
      - security.md
      - performance.md
      - comparison.md
      - architecture.md
  - JAX libraries:
      - rounding.md
      - scaling.md
      - init.md
      - jacobian.md
  - Reference:
      - reference/index.md
      - reference/triskel.md
      - reference/models.md
      - reference/libraries.md
      - reference/commands.md
      - reference/protocols.md
