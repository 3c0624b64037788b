"""The CLI's `TypedDict`s agree with the pydantic models of the API."""

import importlib
import pkgutil
from datetime import datetime
from typing import (
    Annotated,
    Literal,
    TypeAliasType,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import pytest
from pydantic import BaseModel

from callup_cli.client import bodies, responses
from callup_contracts import api, directory, runs

API_MODULES = [
    importlib.import_module(f"{api.__name__}.{module.name}") for module in pkgutil.iter_modules(api.__path__)
]
API_MODELS = {
    name: value
    for module in (directory, runs, *API_MODULES)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__
}
API_NAMES = {
    "Named": "Mentionable",
    "Resource": "Mentionable",
    "Reference": "Mentionable",
    "RuntimeFields": "RuntimeUpdate",
    "McpServerFields": "McpServer",
    "AgentFields": "AgentUpdate",
    "SquadFields": "SquadUpdate",
    "ProjectFields": "ProjectUpdate",
    "StatusFields": "StatusCreate",
    "QuickActionFields": "QuickActionUpdate",
    "IssueFields": "IssueUpdate",
    "CommentFields": "CommentCreate",
}


def list_typed_dicts(module):
    return [
        value
        for value in vars(module).values()
        if is_typeddict(value) and value.__module__ == module.__name__
    ]


def get_api_fields(typed_dict):
    return API_MODELS[API_NAMES.get(typed_dict.__name__, typed_dict.__name__)].model_fields


def expand_union(annotation):
    if isinstance(annotation, TypeAliasType):
        return expand_union(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return expand_union(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for argument in get_args(annotation) for member in expand_union(argument)]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [annotation]


def is_readable_as(api_type, cli_type):
    """Whether every JSON value of `api_type` is a value of `cli_type`."""
    return all(
        any(is_member_readable_as(api_member, cli_member) for cli_member in expand_union(cli_type))
        for api_member in expand_union(api_type)
    )


def is_member_readable_as(api_type, cli_type):
    if is_typeddict(cli_type):
        return (
            isinstance(api_type, type)
            and issubclass(api_type, BaseModel)
            and not find_mismatches(api_type.model_fields, cli_type)
        )
    if get_origin(cli_type):
        return get_origin(api_type) is get_origin(cli_type) and all(
            map(is_readable_as, get_args(api_type), get_args(cli_type), strict=True)
        )
    if cli_type is str and (api_type is datetime or isinstance(api_type, str)):
        return True
    return api_type == cli_type or isinstance(cli_type, TypeVar) or isinstance(api_type, TypeVar)


def find_mismatches(api_fields, typed_dict):
    return [
        name
        for name, cli_type in get_type_hints(typed_dict).items()
        if name not in api_fields or not is_readable_as(api_fields[name].annotation, cli_type)
    ]


@pytest.mark.parametrize("response_type", list_typed_dicts(responses))
def test_response_fields_exist_in_api_with_compatible_types(response_type):
    assert find_mismatches(get_api_fields(response_type), response_type) == []


@pytest.mark.parametrize("body_type", list_typed_dicts(bodies))
def test_request_fields_exist_in_api(body_type):
    assert get_type_hints(body_type).keys() <= get_api_fields(body_type).keys()


def test_missing_nullable_and_retyped_fields_are_detected():
    class Tool(BaseModel):
        name: str | None
        version: int

    assert find_mismatches(Tool.model_fields, responses.Tool) == ["name", "version", "steering"]
