"""The owner's settings, stored in `settings.json`."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from callup_contracts.directory import Slug

RULE_PATTERN = re.compile(r"^([A-Za-z*][\w*.-]*)(?:\((.+)\))?$")
"""The syntax of an `allow` or `deny` rule: `TOOL` or `TOOL(PATTERN)`."""


class ProgramSettings(BaseModel):
    """A program that the owner has added as a tool."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    command: list[str] = Field(min_length=1)
    protocol: Literal["text", "events", "acp"] = "text"


class Settings(BaseModel):
    """The server cannot change these. docs/runtime.md describes each field."""

    model_config = ConfigDict(extra="forbid")

    capacity: int = Field(20, ge=1, le=1000)
    allow: list[Annotated[str, Field(pattern=RULE_PATTERN.pattern)]] = []
    deny: list[Annotated[str, Field(pattern=RULE_PATTERN.pattern)]] = []
    pass_environment: list[str] = []
    tools: dict[Slug, ProgramSettings] = Field({}, max_length=90)
    stall_seconds: float = Field(1800, gt=0)
    keep_days: float = Field(14, ge=0)
    prestart_tools: int = Field(4, ge=0)
    prestart_megabytes: int = Field(700, ge=0)
