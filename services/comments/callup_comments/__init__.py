"""The public API: the directory, issues, comments, the inbox, run projections and the event stream."""
