site_name: pyxc
site_description: A PyTorch compiler in pure Python
site_dir: build/site
# Links then work in a folder that is opened with no server.
use_directory_urls: false

nav:
  - Start:
      - Overview: README.md
      - Coming from CUDA: from-cuda.md
      - Coming from PyTorch/XLA: from-xla.md
      - Changelog: CHANGELOG.md
  - Tutorial: tutorial.md
  - How-to:
      - Speed up a slow script: speed-up.md
      - Save and resume a run: resume.md
      - Train with several processes and libraries: training.md
      - Debug a run: debugging.md
      - Ship a model in an app: ship.md
      - Export a language model: language-models.md
      - Use narrow weights: quantization.md
      - Extend the compiler: extending.md
  - Reference:
      - Python API: api.md
      - The device: device.md
      - torch.compile: compile.md
      - pyxc.jit: jit.md
      - Export: export.md
      - Bundles: bundles.md
      - The module format: module-format.md
      - Targets: targets.md
      - Operators: operators.md
      - Accuracy: accuracy.md
      - Performance: performance.md
      - Glossary: glossary.md
  - Internals:
      - Architecture: architecture.md
      - One op, end to end: walkthrough.md
      - The IR: ir.md
      - Passes: passes.md
      - pyxc-opt: pyxc-opt.md
      - The code generator: kernels.md
      - Kernels for GPUs: gpu-kernels.md
      - IREE's faults: iree.md
      - Contributing: CONTRIBUTING.md

# Under --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site fetches nothing. A repo_url would also make each page call its host.
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - tools/root_pages.py

watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            show_attribute_values: false
            docstring_section_style: list
            members_order: source
