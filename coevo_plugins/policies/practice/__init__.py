"""Practice: the tasks evolve too."""
