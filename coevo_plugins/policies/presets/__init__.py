"""The lists of plugins that make up the built-in policies."""
