"""Running a file of tasks: reading it, scoring answers, and feeding the scores back."""
