"""Writes the AsyncAPI document and the JSON Schemas: `python contracts/generate.py`."""

import json
import sys
from pathlib import Path

from callup_contracts.schemas import (
    build_asyncapi_document,
    build_json_schemas,
    collect_constraints,
    find_breaking_changes,
)

CONTRACTS_DIRECTORY = Path(__file__).parent
CONSTRAINTS_FILE = "v1-promises.json"


def render_files() -> dict[str, str]:
    """Return each file's text, by its path in `CONTRACTS_DIRECTORY`."""
    schemas = build_json_schemas()
    documents = {f"schemas/{name}.json": schema for name, schema in schemas.items()}
    files = {
        path: json.dumps(document, indent=2) + "\n"
        for path, document in (documents | {"asyncapi.json": build_asyncapi_document()}).items()
    }
    lines = (
        f"  {json.dumps(path)}: {json.dumps(constraint)}"
        for path, constraint in sorted(collect_constraints(schemas).items())
    )
    return files | {CONSTRAINTS_FILE: "{\n" + ",\n".join(lines) + "\n}\n"}


def check_compatibility() -> list[str]:
    """Return the breaking changes of the models, compared with `CONSTRAINTS_FILE`."""
    return find_breaking_changes(
        json.loads((CONTRACTS_DIRECTORY / CONSTRAINTS_FILE).read_bytes()),
        collect_constraints(build_json_schemas()),
    )


if __name__ == "__main__":
    if breaking_changes := check_compatibility():
        sys.exit("\n".join(["v1 may only gain fields and types, but:", *breaking_changes]))
    for path, text in render_files().items():
        (CONTRACTS_DIRECTORY / path).write_text(text, encoding="utf-8")
