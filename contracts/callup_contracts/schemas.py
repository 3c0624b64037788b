"""The public events as JSON Schemas and as an AsyncAPI document, and their compatibility check."""

from collections.abc import Iterator
from typing import Any

from callup_contracts import public
from callup_contracts.topics import PublicTopic, build_topic_name

type Schema = dict[str, Any]

_KEY_DESCRIPTIONS: dict[PublicTopic, str] = {
    "issues": "The issue's id.",
    "runs": "The issue's id.",
    "directory": "The workspace's id.",
}
_ANNOTATION_KEYWORDS = {"title", "description", "default", "$schema"}


def build_json_schemas() -> dict[str, Schema]:
    """Return a self-contained schema for each event type."""
    schemas = {}
    for events in public.EVENTS.values():
        for event in events:
            for name in public.get_event_types(event):
                schema = event.model_json_schema(mode="serialization")
                schema = _inline_schema(schema, schema.pop("$defs"))
                schema["properties"]["type"] = {"type": "string", "const": name}
                schemas[name] = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
    return schemas


def _inline_schema(node: Any, definitions: Schema) -> Any:
    """Resolve references, and mark every field as required, because defaults are serialized too."""
    if isinstance(node, list):
        return [_inline_schema(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | node
    inlined = {key: _inline_schema(value, definitions) for key, value in node.items() if key != "$ref"}
    return inlined | {"required": list(inlined["properties"])} if inlined.get("type") == "object" else inlined


def build_asyncapi_document() -> Schema:
    channels, operations, messages, schemas = {}, {}, {}, build_json_schemas()
    for topic, events in public.EVENTS.items():
        names = [name for event in events for name in public.get_event_types(event)]
        channels[topic] = {
            "address": build_topic_name(topic),
            "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in names},
        }
        operations[f"publish-{topic}"] = {"action": "send", "channel": {"$ref": f"#/channels/{topic}"}}
        for name in names:
            messages[name] = {
                "name": name,
                "summary": schemas[name]["description"],
                "headers": {"type": "object", "properties": {"content-type": {"const": public.CONTENT_TYPE}}},
                "bindings": {"kafka": {"key": {"type": "string", "description": _KEY_DESCRIPTIONS[topic]}}},
                "payload": {"$ref": f"./schemas/{name}.json"},
            }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Callup's public events", "version": "1", "description": public.__doc__},
        "defaultContentType": public.CONTENT_TYPE,
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages},
    }


def collect_constraints(schemas: dict[str, Schema]) -> dict[str, Any]:
    """Return the constraints that a consumer may rely on, by field path."""
    topics = {
        name: topic
        for topic, events in public.EVENTS.items()
        for event in events
        for name in public.get_event_types(event)
    }
    fields = {
        path: constraint
        for name, schema in schemas.items()
        for path, constraint in _iterate_constraints(name, schema)
    }
    return fields | {f"{name} (topic)": topics[name] for name in schemas}


def _iterate_constraints(path: str, schema: Schema) -> Iterator[tuple[str, Schema]]:
    constraint = {
        key: value for key, value in schema.items() if key not in _ANNOTATION_KEYWORDS | {"required"}
    }
    for name, field in constraint.pop("properties", {}).items():
        yield from _iterate_constraints(f"{path}/{name}", field)
    if items := constraint.pop("items", None):
        yield from _iterate_constraints(f"{path}[]", items)
    if choices := constraint.pop("anyOf", None):
        constraint["choices"] = len(choices)
        for index, choice in enumerate(choices):
            yield from _iterate_constraints(f"{path}|{index}", choice)
    yield path, constraint | ({"enum": sorted(constraint["enum"])} if "enum" in constraint else {})


def find_breaking_changes(released: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Only new fields and new types are compatible. A new enum value breaks an older consumer."""
    return [
        f"{path} was {constraint}, and is now {current.get(path, 'removed')}"
        for path, constraint in released.items()
        if current.get(path) != constraint
    ]
