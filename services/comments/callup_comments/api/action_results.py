"""The HTTP form of an action that another service applies asynchronously."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel

from callup_comments.core.polling import ActionResult


def unwrap_action_result[T](result: ActionResult[T], response: Response, *, applied_status: int = 200) -> T:
    """Sets the status of `response`, which is 202 if the action is not applied yet."""
    response.status_code = applied_status if result.is_applied else 202
    return result.value


def describe_pending_response(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    """The `responses` argument that documents status 202."""
    return {202: {"model": model, "description": "Stored, and not yet in effect."}}
