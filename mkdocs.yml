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
  # tests/test_manual.py runs the commands of these three paths, each in its order.
  - Analyst:
      - first-study.md
      - tables.md
      - sql.md
      - describe.md
      - statistics.md
      - training.md
      - noise.md
  - Owner:
      - codebooks.md
      - deployment.md
      - approving.md
      - studies.md
      - privacy-budgets.md
      - audit.md
      - scale.md
      - operating.md
  - Engineer:
      - tutorial.md
      - language.md
      - running.md
      - numbers.md
      - formulas.md
      - storage.md
      - saved-secrets.md
      - jax.md
      - onnx.md
      - calibration.md
      - serving.md
      - moose.md
  - JAX libraries:
      - rounding.md
      - scaling.md
      - init.md
      - jacobian.md
  - Background:
      - how-it-works.md
      - security.md
      - performance.md
      - accuracy.md
      - comparison.md
      - architecture.md
  - Reference:
      - reference/index.md
      - reference/commands.md
      - reference/tables.md
      - reference/sql.md
      - reference/thresholds.md
      - reference/training.md
      - reference/noise.md
      - reference/codebook.md
      - reference/worker.md
      - reference/scale.md
      - reference/triskel.md
      - reference/models.md
      - reference/libraries.md
      - reference/protocols.md
