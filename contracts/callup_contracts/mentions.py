"""The stored form of a mention."""

import re

_MARKUP = re.compile(r"[\\`*_\[\]<>&~|]")


def build_mention_link(kind: str, target_id: str, name: str) -> str:
    label = _MARKUP.sub(r"\\\g<0>", name)
    return f"[@{label}](mention://{kind}/{target_id})"
