"""An issue's timeline: its comments and changes, stored as numbered entries."""
