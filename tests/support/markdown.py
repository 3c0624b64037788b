"""Runs the incremental Markdown parser to completion, without an event loop."""

from callup_comments.mentions.parser import parse_incrementally


def parse_comment(body, directory, actor_ids):
    parser = parse_incrementally(body, directory, actor_ids)
    try:
        while True:
            next(parser)
    except StopIteration as stop:
        return stop.value
