"""The generated documents match the models, and `v1` has no breaking change."""

import ast
import runpy
import sys
import tomllib

import pytest
from jsonschema import Draft7Validator

from callup_contracts.schemas import build_json_schemas, collect_constraints, find_breaking_changes
from tests.support.paths import ROOT

CONTRACTS = ROOT / "contracts"
GENERATOR = runpy.run_path(str(CONTRACTS / "generate.py"))


def test_v1_has_no_breaking_changes():
    assert GENERATOR["check_compatibility"]() == []


def test_generated_files_are_current():
    files = [*CONTRACTS.glob("*.json"), *CONTRACTS.glob("schemas/*")]
    contents = {path.relative_to(CONTRACTS).as_posix(): path.read_text(encoding="utf-8") for path in files}

    assert contents == GENERATOR["render_files"](), "Run: python contracts/generate.py"


def test_schemas_are_valid_draft_7():
    for schema in build_json_schemas().values():
        Draft7Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("change", "is_breaking"),
    [
        (lambda run: run.update(colour={"type": "string"}), False),
        (lambda run: run["id"].update(description="Other words."), False),
        (lambda run: run["state"]["enum"].reverse(), False),
        (lambda run: run.pop("agent_id"), True),
        (lambda run: run["attempt"].update(type="string"), True),
        (lambda run: run["state"]["enum"].append("paused"), True),
        (lambda run: run.update(id={"anyOf": [run["id"], {"type": "null"}]}), True),
        (lambda run: run["usage"]["anyOf"][0]["properties"].pop("cost_usd"), True),
        (lambda run: run["actor_ids"]["items"].update(type="integer"), True),
    ],
)
def test_breaking_changes_are_distinguished_from_additions(change, is_breaking):
    changed = build_json_schemas()
    change(changed["callup.run.finished"]["properties"]["data"]["properties"])

    assert (
        bool(find_breaking_changes(collect_constraints(build_json_schemas()), collect_constraints(changed)))
        == is_breaking
    )


def test_removing_event_type_is_breaking_and_adding_is_not():
    reduced_schemas = build_json_schemas()
    del reduced_schemas["callup.squad.updated"]

    assert find_breaking_changes(
        collect_constraints(build_json_schemas()), collect_constraints(reduced_schemas)
    )
    assert not find_breaking_changes(
        collect_constraints(reduced_schemas), collect_constraints(build_json_schemas())
    )


def test_contracts_depend_only_on_pydantic_and_match_product_version():
    imported = set()
    for path in (CONTRACTS / "callup_contracts").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [alias.name for alias in node.names]
                )
                imported |= {name.partition(".")[0] for name in names}
    contracts_project, root_project = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (CONTRACTS, ROOT)
    )

    assert imported - sys.stdlib_module_names <= {"callup_contracts", "pydantic", "pydantic_core"}
    assert contracts_project["version"] == root_project["version"]
    assert set(contracts_project["dependencies"]) < set(root_project["dependencies"])
