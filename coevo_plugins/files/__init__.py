"""Reading rows from the files that people have."""
