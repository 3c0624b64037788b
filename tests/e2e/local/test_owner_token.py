"""The owner token that `callup start` puts in `credentials.json`."""

from callup_chassis.auth.tokens import hash_secret
from callup_ops.owner_token import ensure_owner_token


async def test_owner_token_is_reused_until_revoked(stack_operator, team):
    first = await ensure_owner_token(stack_operator, team.id, "")
    assert (await ensure_owner_token(stack_operator, team.id, hash_secret(first.token))).token is None
    _, listed = await team.owner.list_all("/v1/tokens")

    await team.owner.delete(f"/v1/tokens/{listed['id']}")

    second = await ensure_owner_token(stack_operator, team.id, hash_secret(first.token))
    assert (await team.create_client(second.token).get("/v1/me"))["id"] == team.owner.id


async def test_superseded_tokens_expire_unless_used(stack_operator, team):
    unused, used, saved_login, stored = [
        await team.owner.post("/v1/tokens", {"name": "from the operator"}) for _ in range(4)
    ]

    async def restart_and_list_expiring_ids():
        await ensure_owner_token(
            stack_operator, team.id, hash_secret(stored["token"]), [hash_secret(saved_login["token"])]
        )
        return {token["id"] for token in await team.owner.list_all("/v1/tokens") if token["expires_at"]}

    assert await restart_and_list_expiring_ids() == {unused["id"], used["id"]}
    await team.create_client(used["token"]).get("/v1/me")
    assert await restart_and_list_expiring_ids() == {unused["id"]}
