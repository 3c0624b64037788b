"""Terminal input and output: options, prompts, tables, formatting, and following live events."""
