"""Requests to a runtime to erase local data after a deletion."""

from pydantic import Field

from callup_contracts.api.common import Id, RequestModel, ResponseModel


class RuntimeErasure(ResponseModel):
    """The tool sessions of this pair may contain the text of a deleted issue, chat or comment."""

    id: str
    issue_id: str
    agent_id: str


class ErasureAcknowledgement(RequestModel):
    ids: list[Id] = Field(max_length=500)
