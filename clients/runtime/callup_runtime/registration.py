"""Registers this computer as a runtime, and stores its identity."""

import socket

from pydantic import BaseModel, Field

from callup_runtime.api_client import ApiClient, ApiError
from callup_runtime.errors import DaemonError
from callup_runtime.model_files import load_model, save_model
from callup_runtime.paths import RuntimePaths


class RuntimeIdentity(BaseModel):
    url: str
    id: str
    owner_id: str
    token: str = Field(repr=False)


class _CurrentMember(BaseModel):
    id: str


def load_identity(paths: RuntimePaths) -> RuntimeIdentity:
    identity = load_model(paths.identity_file, RuntimeIdentity)
    if identity is None:
        raise DaemonError("This computer is not registered as a runtime. Run `callup runtime start`.")
    return identity


async def register_runtime(
    paths: RuntimePaths, url: str, member_token: str, name: str | None
) -> RuntimeIdentity:
    """Return the stored identity if it is valid and belongs to this member. Otherwise create one."""
    stored = load_model(paths.identity_file, RuntimeIdentity)
    api = ApiClient(url)
    try:
        identity = await _verify_identity(api, member_token, stored) if stored else None
        if identity is None:
            identity = await _create_identity(api, member_token, name or socket.gethostname()[:64])
        else:
            # `member_token` may be from a newer login, and revoking it must disconnect this runtime.
            await api.send_request("PUT", f"/v1/runtimes/{identity.id}/registration", member_token)
            if name:
                await api.send_request(
                    "PATCH", f"/v1/runtimes/{identity.id}", member_token, body={"name": name}
                )
    except ApiError as error:
        # A registered daemon starts while the server is unavailable, and connects later.
        if stored and stored.url == url and (error.status or 500) >= 500:
            return stored
        raise DaemonError(f"Could not register this computer: {error}") from None
    finally:
        await api.close()
    if identity != stored:
        save_model(paths.identity_file, identity)
    return identity


async def _create_identity(api: ApiClient, member_token: str, name: str) -> RuntimeIdentity:
    runtime = await api.send_request("POST", "/v1/runtimes", member_token, body={"name": name})
    return RuntimeIdentity(
        url=api.url, id=runtime["id"], owner_id=runtime["owner_id"], token=runtime["token"]
    )


async def _verify_identity(
    api: ApiClient, member_token: str, stored: RuntimeIdentity
) -> RuntimeIdentity | None:
    # A matching `owner_id` identifies the server, even at a new URL, before `stored.token` is sent to it.
    member = await api.fetch_model(_CurrentMember, "/v1/me", member_token)
    if member.id != stored.owner_id:
        return None
    try:
        await api.fetch_runtime_info(stored.token)
    except ApiError as error:
        if error.status == 401:
            return None
        raise
    return stored.model_copy(update={"url": api.url})
