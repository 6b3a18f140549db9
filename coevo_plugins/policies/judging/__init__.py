"""A model as the scorer where no label comes."""
