"""The requests that the owner has approved with "always", stored in `grants.json`."""

from pydantic import BaseModel


class Grant(BaseModel):
    """Permits one agent to repeat one exact request in one repository.

    A grant for a repository request applies to every agent.
    """

    agent_id: str
    agent_name: str
    tool: str
    detail: str
    digest: str
    repository: str | None = None
    """A normalized address. None for working directories that have no repository."""


class GrantList(BaseModel):
    items: list[Grant] = []
