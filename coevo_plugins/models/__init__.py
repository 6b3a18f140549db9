"""Language models that the library can call for itself."""
