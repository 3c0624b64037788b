"""Masks secrets in every request body and MCP tool call that a run's token sends."""

from typing import Any

from callup_chassis.auth.agent_secrets import decrypt_secrets
from callup_comments.core.context import RequestContext
from callup_comments.core.principals import RunPrincipal
from callup_contracts.masking import Mask, find_agent_secrets, mask_text_fields


def mask_run_secrets(context: RequestContext, fields: dict[str, Any]) -> None:
    """Modify `fields` in place, if the principal is a run. Call it before `fields` is validated."""
    principal = context.principal
    if not isinstance(principal, RunPrincipal) or not fields:
        return
    secrets = decrypt_secrets(context.dependencies.keyring, context.directory.agents[principal.run.agent_id])
    values = [
        principal.credential,
        *find_agent_secrets(secrets.environment, secrets.mcp_servers),
        *secrets.retired_values,
    ]
    mask_text_fields(fields, Mask(values))
