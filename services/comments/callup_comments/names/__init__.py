"""The names that a comment can mention."""
