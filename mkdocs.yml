site_name: coevo-plugins
use_directory_urls: false  # so that site/index.html works without a server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from a CDN
extra_css: [site.css]
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - Using it:
      - first-week.md
      - daily-work.md
      - autogen.md
      - dspy.md
      - agent-framework.md
      - langchain.md
      - engine.md
      - rules.md
      - teams.md
      - tools.md
      - no-ratings.md
      - trust.md
      - frugal.md
      - oversight.md
      - production.md
      - command-line.md
      - files.md
      - providers.md
  - How it learns:
      - policies.md
      - papers.md
      - beyond-feedback.md
      - training.md
      - benchmarks.md
  - Extending it:
      - prompts.md
      - plugins.md
      - hooks.md
      - adapters.md
  - Reference:
      - api.md
  - The project:
      - architecture.md
      - contributing.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - toc:
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., integrations]
          options:
            docstring_style: google
            filters: ["!^_", "!^model_config$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            preload_modules: [coevo_plugins]  # the wrappers inherit from its kit
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
