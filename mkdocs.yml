site_name: jaxkern
site_description: Kernel methods and reproducing kernel Hilbert spaces in JAX
use_directory_urls: false # So that site/index.html opens without a server.
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - tutorial.md
  - gallery.md
  - recipes.md
  - migrating.md
  - Models:
      - fit.md
      - kernels.md
      - learning.md
      - losses.md
      - statistics.md
      - equations.md
      - outputs.md
      - spaces.md
      - neural.md
      - theory.md
  - Size and speed:
      - scaling.md
      - linear-time.md
      - grids.md
      - accelerators.md
      - compiling.md
      - benchmarks.md
  - In practice:
      - sklearn.md
      - saving.md
      - errors.md
      - limits.md
  - Reference:
      - reference/kernels.md
      - reference/regression.md
      - reference/theory.md
      - reference/equations.md
      - reference/spaces.md
      - reference/neural.md
      - reference/estimators-files-plots.md
  - Internals:
      - architecture.md
      - file-format.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fence_examples.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 80
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            # The last two are the members that the library's packages share among themselves.
            filters:
              - "!^_"
              - "^__call__$"
              - "!^(allows_.*|cancelled_size|check_domain|child_kernels|columns|combinations|encoding|expansion_nodes|feature_function|finite_features|gram_.*|has_nodes|highest_derivative|is_matrix|makes_matrix|matched_to|prepare_points|printed_name)$"
              - "!^(configured|extended|fail_unless|for_search|gram|inverse_.*|inverted|kept|least_.*|likelihood_terms|missed_variance|needed_bytes|penalties|posterior|present|prior_variances|root_weights|rows_present|solve_and_report|take.*|updated|weighted_entries)$"
