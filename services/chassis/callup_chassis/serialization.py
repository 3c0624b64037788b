"""Converts models to JSON, and to and from MongoDB documents, where the `id` field is stored as `_id`."""

from pydantic import BaseModel

from callup_chassis.mongo.queries import Document


def encode_json(model: BaseModel, exclude: set[str] | None = None) -> bytes:
    return model.__pydantic_serializer__.to_json(model, exclude=exclude)


def dump_document(model: BaseModel) -> Document:
    document = model.model_dump()
    document["_id"] = document.pop("id")
    return document


def parse_document[M: BaseModel](model_class: type[M], document: Document) -> M:
    """Adds an `id` key to `document`, to avoid copying it."""
    document["id"] = document["_id"]
    return model_class.model_validate(document)
