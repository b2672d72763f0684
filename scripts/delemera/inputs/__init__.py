"""The scene table, and the files that it names."""
