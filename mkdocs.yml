site_name: mfgfl
site_description: Federated learning as a mean-field game
strict: true
use_directory_urls: false  # So that the site can be read from a folder, with no server.
hooks: [tools/site_hooks.py]

theme:
  name: readthedocs
  highlightjs: false

plugins: [search]

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
      - gallery.md
  - How-to:
      - game-file.md
      - classical-games.md
      - data.md
      - training.md
      - tuning.md
      - algorithms.md
      - privacy.md
      - forecasting.md
      - comparing.md
      - replay.md
      - deploying.md
      - sweeps.md
      - figures.md
      - results.md
      - cli.md
      - python.md
  - Reference:
      - reference/keys.md
      - reference/commands.md
      - reference/functions.md
      - reference/results.md
  - Explanation:
      - model.md
      - papers.md
      - numerics.md
      - performance.md
      - limit-experiments.md
      - training-experiments.md
      - architecture.md
