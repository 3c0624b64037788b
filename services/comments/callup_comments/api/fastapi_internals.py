"""The only module that uses FastAPI's undocumented attributes and functions.

FastAPI's handler resolves a general dependency graph for each request, at a CPU cost comparable to storing a
comment. `build_direct_handler` does that analysis once, for any route with a simple signature.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, cast

from fastapi import Request, Response
from fastapi.datastructures import DefaultPlaceholder
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import request_body_to_args, request_params_to_args
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute, serialize_response
from pydantic import BaseModel

type RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


def get_body_model(route: APIRoute) -> type[BaseModel] | None:
    return cast("type[BaseModel]", route.body_field.field_info.annotation) if route.body_field else None


def build_direct_handler(route: APIRoute) -> RouteHandler | None:
    """Return a handler equivalent to FastAPI's, or None if the route needs FastAPI's own.

    It runs inside the middleware stack, calls every dependency, and validates with FastAPI's functions.
    """
    if not _is_simple_route(route):
        return None
    dependant, status_code = route.dependant, route.status_code or 200
    dependency_calls: list[tuple[str | None, Any]] = [
        (dependency.name, dependency.call) for dependency in dependant.dependencies
    ]
    query_defaults = {param.name: param.field_info.default for param in dependant.query_params}
    can_skip_parameter_validation = _has_only_plain_path_parameters(route) and all(
        isinstance(default, bool | int | str | None) for default in query_defaults.values()
    )

    async def handle_request(request: Request) -> Response:
        arguments: dict[str, Any] = {}
        for name, call_dependency in dependency_calls:
            value = await call_dependency(request)
            if name is not None:
                arguments[name] = value
        if can_skip_parameter_validation and not request.scope["query_string"]:
            arguments |= request.path_params | query_defaults
            errors = []
        else:
            path_values, path_errors = request_params_to_args(dependant.path_params, request.path_params)
            query_values, query_errors = request_params_to_args(dependant.query_params, request.query_params)
            arguments |= path_values | query_values
            errors = path_errors + query_errors
        body_values, body_errors = await request_body_to_args(
            dependant.body_params, await request.json(), embed_body_fields=False
        )
        if errors or body_errors:
            raise RequestValidationError(errors + body_errors)
        result = await route.endpoint(**arguments, **body_values)
        content = await serialize_response(
            field=route.response_field, response_content=result, dump_json=True
        )
        return Response(content, status_code, media_type="application/json")

    return handle_request


def _is_simple_route(route: APIRoute) -> bool:
    """Whether a coroutine takes only path, query, body and request-only dependencies, and returns a model."""
    dependant = route.dependant
    dependency_calls = [dependency.call for dependency in dependant.dependencies]
    declared_names = {
        *(dependency.name for dependency in dependant.dependencies),
        *(param.name for param in (*dependant.path_params, *dependant.query_params, *dependant.body_params)),
    }
    filters_response = (
        route.response_model_include
        or route.response_model_exclude
        or route.response_model_exclude_unset
        or route.response_model_exclude_defaults
        or route.response_model_exclude_none
        or not route.response_model_by_alias
    )
    return (
        inspect.iscoroutinefunction(route.endpoint)
        and inspect.signature(route.endpoint).parameters.keys() <= declared_names
        and len(dependant.body_params) == 1
        and route.body_field is dependant.body_params[0]
        and all(map(_is_request_only_dependency, dependant.dependencies))
        # FastAPI calls a repeated dependency once, and looks up overrides in the provider.
        and len(set(dependency_calls)) == len(dependency_calls)
        and route.dependency_overrides_provider is None
        and route.response_field is not None
        and isinstance(route.response_class, DefaultPlaceholder)
        and not filters_response
    )


def _has_only_plain_path_parameters(route: APIRoute) -> bool:
    """Whether each is a `str` without constraints, so that validation would return it unchanged."""
    params = route.dependant.path_params
    return {param.name for param in params} == route.param_convertors.keys() and all(
        param.field_info.annotation is str and not param.field_info.metadata for param in params
    )


def _is_request_only_dependency(dependency: Dependant) -> bool:
    return (
        inspect.iscoroutinefunction(dependency.call)
        and list(inspect.signature(dependency.call).parameters) == [dependency.request_param_name]
        and dependency.concurrency is None
    )
