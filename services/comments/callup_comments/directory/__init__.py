"""The write side of the directory, which all of the directory's features use."""
