site_name: feinv
site_description: Bayesian inverse problems on finite-element meshes
site_dir: build/manual
use_directory_urls: false  # so that the built pages open without a server

theme:
  name: material
  font: false  # the pages load nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Overview: index.md
  - tutorial.md
  - gallery.md
  - Models:
      - Fields, sensors and heat: heat.md
      - Integral operators: integral-operators.md
      - PDEs in UFL: pde.md
      - X-ray tomography: ct.md
      - Impedance tomography: eit.md
      - Your own models: own-models.md
  - Inference:
      - gaussian-fields.md
      - posterior.md
      - Choosing α: regularisation.md
      - Several data sets: several-data-sets.md
      - map-estimates.md
      - MCMC: mcmc.md
  - Running:
      - Files and pictures: files.md
      - Command line and problem files: command-line.md
      - solvers.md
      - Clusters and restart: clusters.md
  - Reference:
      - mathematics.md
      - api.md
      - Benchmarks: benchmarks.md
      - development.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.betterem: { smart_enable: all }  # the star of K* starts no emphasis
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
