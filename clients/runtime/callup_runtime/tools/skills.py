"""Writes an agent's skills as the `SKILL.md` directories that coding tools load."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from callup_contracts.directory import Skill
from callup_runtime.managed_directories import create_managed_directory

_SKILLS_PATH = (".agents", "skills")
_NAME_PREFIX = "callup-"


def write_skill(skill_directory: Path, skill: Skill) -> None:
    """The runtime generates the front matter, because there a skill could declare hooks or allowed tools."""
    # Claude Code ends the front matter at the first three dashes, even inside a string.
    description = json.dumps(skill.description or skill.name).replace("--", "-\\u002d")
    name = json.dumps(skill.name).replace("--", "-\\u002d")
    skill_directory.mkdir(parents=True, exist_ok=True)
    (skill_directory / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: {description}\n---\n\n{skill.content}\n", "utf-8"
    )


def install_skills(directory: Path, skills: Sequence[Skill]) -> list[Path]:
    """Replace the previous run's skills in `.agents/skills`, and return the new files' relative paths."""
    skills_root = directory.joinpath(*_SKILLS_PATH)
    if skills_root.resolve() == skills_root:
        for marker in skills_root.glob(f"{_NAME_PREFIX}*/.gitignore"):
            shutil.rmtree(marker.parent, ignore_errors=True)
    skill_files = []
    for skill in skills:
        skill_directory = create_managed_directory(directory, *_SKILLS_PATH, _NAME_PREFIX + skill.name)
        write_skill(skill_directory, skill)
        skill_files.append(skill_directory.relative_to(directory) / "SKILL.md")
    return skill_files
