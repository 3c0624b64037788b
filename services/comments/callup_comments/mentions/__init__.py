"""The parser that finds mentions in Markdown."""
