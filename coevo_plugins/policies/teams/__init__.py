"""Who works on a task, how they work together, and who gets the credit."""
