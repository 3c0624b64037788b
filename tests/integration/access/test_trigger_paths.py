"""Every way to trigger an agent, for every role at every level of Access, directly and through agents."""

import asyncio
import itertools
from dataclasses import dataclass

import pytest

from tests.support.api import ApiError, Client, FakeRuntime, format_mention
from tests.support.factories import (
    build_actor_ref,
    build_issue_path,
    create_squad,
    start_latest_run,
    update_issue,
)
from tests.support.team import Team, create_team

pytestmark = pytest.mark.usefixtures("no_scans")

ROLES = ("agent_owner", "listed", "member", "admin", "owner")
"""`agent_owner` is a non-admin member who owns every agent. `owner` is the workspace's owner."""
ALLOWED_ROLES = {
    "only_me": {"agent_owner"},
    "empty_list": {"agent_owner"},
    "specific_people": {"agent_owner", "listed"},
    "workspace": set(ROLES),
}


@dataclass
class AccessScenario:
    team: Team
    clients: dict[str, Client]
    runtime: FakeRuntime
    agents: dict[str, dict]
    squads: dict[str, dict]


@pytest.fixture(scope="module")
async def scenario(stack, stack_operator):
    async with create_team(stack, stack_operator) as team:
        clients = {name: await team.add_member(name) for name in ROLES[:3]}
        clients |= {"admin": await team.add_member("admin", "admin"), "owner": team.owner}
        agent_owner, agents = clients["agent_owner"], {}
        runtime = await team.add_runtime(agent_owner, capacity=1000)
        for name in (*ALLOWED_ROLES, "first", "second"):
            access = {"empty_list": "specific_people", "first": "workspace", "second": "workspace"}.get(
                name, name
            )
            listed = [] if name == "empty_list" else [clients["listed"].id]
            agents[name] = await agent_owner.create_agent(
                name, runtime, access=access, allowed_member_ids=listed, max_concurrent_runs=1000
            )
        squads = {
            level: await create_squad(agent_owner, f"{level} squad", agents[level]) for level in ALLOWED_ROLES
        }
        yield AccessScenario(team, clients, runtime, agents, squads)


class TriggerPaths:
    """Each `trigger_by_` method triggers the agent in one way, and returns the id of the trigger."""

    def __init__(self, scenario, level, client):
        self.scenario, self.client, self.agent_owner = scenario, client, scenario.clients["agent_owner"]
        self.agent, self.squad = scenario.agents[level], scenario.squads[level]

    async def post_draft(self, body, **fields):
        return (await self.client.post(build_issue_path(self.issue, "/comments"), {"body": body, **fields}))[
            "id"
        ]

    async def patch_issue(self, **fields):
        return (await self.client.patch(build_issue_path(self.issue), fields))["change_id"]

    async def start_run(self):
        await self.agent_owner.post_comment(self.issue, format_mention(self.agent))
        return await start_latest_run(self.scenario.runtime, self.issue, self.agent)

    async def assign_in_backlog(self, assignee):
        await self.agent_owner.patch(
            build_issue_path(self.issue), {"assignee": assignee, "status": "backlog"}
        )

    async def trigger_by_mention(self):
        return await self.post_draft(format_mention(self.agent))

    async def trigger_by_squad_mention(self):
        return await self.post_draft(f"@{self.squad['name']}")

    async def trigger_by_reply(self):
        agent_comment = await self.scenario.team.create_run_client(await self.start_run()).post_comment(
            self.issue, "Which one?"
        )
        return await self.post_draft(
            "That one", parent_id=agent_comment["id"], delivery={self.agent["id"]: "after"}
        )

    async def trigger_by_thread(self):
        root = await self.agent_owner.post(
            build_issue_path(self.issue, "/comments"), {"body": format_mention(self.agent)}
        )
        return await self.post_draft("And this", parent_id=root["id"])

    async def trigger_by_assignee(self):
        await self.assign_in_backlog(build_actor_ref(self.agent))
        return await self.post_draft("Plain")

    async def trigger_by_assigned_squad(self):
        await self.assign_in_backlog(build_actor_ref(self.squad, "squad"))
        return await self.post_draft("Plain")

    async def trigger_by_assignment(self):
        return await self.patch_issue(assignee=build_actor_ref(self.agent))

    async def trigger_by_squad_assignment(self):
        return await self.patch_issue(assignee=build_actor_ref(self.squad, "squad"))

    async def trigger_by_creation(self):
        self.issue = await self.client.create_issue(assignee=build_actor_ref(self.agent))
        return self.issue["change_id"]

    async def trigger_by_batch(self):
        batch = {"issue_ids": [self.issue["key"]], "change": {"assignee": build_actor_ref(self.agent)}}
        [result] = (await self.client.post("/v1/issues/batch", batch))["items"]
        if result["problem"]:
            raise ApiError("POST", "a batch", result["problem"]["status"], result["problem"])
        return result["change_id"]

    async def trigger_by_leaving_backlog(self):
        await self.assign_in_backlog(build_actor_ref(self.agent))
        return await self.patch_issue(status="todo")

    async def trigger_by_start_now(self):
        await self.assign_in_backlog(build_actor_ref(self.agent))
        return (await self.client.post(build_issue_path(self.issue, "/start")))["id"]

    async def trigger_by_steer(self):
        await self.start_run()
        return await self.post_draft(format_mention(self.agent), delivery={self.agent["id"]: "steer"})

    async def trigger_by_restart(self):
        await self.start_run()
        return await self.post_draft(format_mention(self.agent), delivery={self.agent["id"]: "restart"})

    async def trigger_by_edit(self):
        comment_id = await self.post_draft("Plain")
        await self.client.patch(f"/v1/comments/{comment_id}", {"body": format_mention(self.agent)})
        return comment_id

    async def trigger_by_retry(self):
        failed = await self.scenario.runtime.finish_run(await self.start_run(), "failed", reason="crashed")
        await self.client.post(f"/v1/runs/{failed['id']}/retry")
        return (await self.client.list_all(build_issue_path(self.issue, "/timeline")))[-1]["id"]

    async def trigger_by_quick_action(self):
        definition = {"name": "Go", "body": "Go", "target": build_actor_ref(self.agent), "shared": True}
        action = await self.agent_owner.post("/v1/quick-actions", definition)
        return (await self.client.post(build_issue_path(self.issue, f"/quick-actions/{action['id']}"), {}))[
            "id"
        ]

    async def trigger_by_chat(self):
        self.issue = await self.client.post("/v1/chats", {"agent_id": self.agent["id"]})
        return (await self.client.post(f"/v1/chats/{self.issue['id']}/messages", {"body": "Hello"}))["id"]

    async def delegate_through_agents(self):
        """Replace `client` with the run at the end of a chain of two agents that the member started."""
        issue = await self.agent_owner.create_issue()
        for delegate_agent in (self.scenario.agents["first"], self.scenario.agents["second"]):
            await self.client.post(
                build_issue_path(issue, "/comments"), {"body": format_mention(delegate_agent)}
            )
            self.delegated_task = await start_latest_run(self.scenario.runtime, issue, delegate_agent)
            self.client = self.scenario.team.create_run_client(self.delegated_task)

    async def trigger_by_output(self):
        self.issue = self.delegated_task["issue"]
        await self.scenario.runtime.finish_run(self.delegated_task, output=format_mention(self.agent))
        return (await self.agent_owner.list_all(build_issue_path(self.issue, "/comments")))[-1]["id"]


DIRECT_PATHS = [
    name for name in vars(TriggerPaths) if name.startswith("trigger_by_") and name != "trigger_by_output"
]
DELEGATED_PATHS = [
    "trigger_by_mention",
    "trigger_by_output",
    "trigger_by_assigned_squad",
    "trigger_by_assignment",
    "trigger_by_creation",
    "trigger_by_leaving_backlog",
]


async def can_trigger_agent(scenario, path, level, role, is_delegated):
    member = scenario.clients[role]
    paths = TriggerPaths(scenario, level, member)
    paths.issue = await paths.agent_owner.create_issue()
    if is_delegated:
        await paths.delegate_through_agents()
    try:
        [delivery] = await member.wait_for_routing(await getattr(paths, path)())
    except ApiError as error:
        assert (error.status, error.problem["code"]) == (403, "not_allowed")
    else:
        assert (delivery["agent_id"], delivery["actor_ids"]) == (paths.agent["id"], [member.id])
        if delivery["state"] != "refused":
            return bool(delivery["run_id"])
        assert (delivery["reason"], delivery["agent_name"]) == ("not_allowed", None)
    runs = [
        run
        for run in await member.list_all(build_issue_path(paths.issue, "/runs"))
        if run["agent_id"] == paths.agent["id"]
    ]
    assert not any(member.id in run["actor_ids"] or run["state"] == "cancelled" for run in runs)
    return False


async def find_allowed_roles(scenario, path, *, is_delegated):
    cases = list(itertools.product(ALLOWED_ROLES, ROLES))
    results = await asyncio.gather(
        *(can_trigger_agent(scenario, path, *case, is_delegated) for case in cases)
    )
    allowed_cases = list(itertools.compress(cases, results))
    return {
        level: {role for case_level, role in allowed_cases if case_level == level} for level in ALLOWED_ROLES
    }


@pytest.mark.parametrize("path", DIRECT_PATHS)
async def test_access_is_enforced_on_every_trigger_path(scenario, path):
    assert await find_allowed_roles(scenario, path, is_delegated=False) == ALLOWED_ROLES


@pytest.mark.parametrize("path", DELEGATED_PATHS)
async def test_agent_chain_has_the_permissions_of_the_requesting_member(scenario, path):
    assert await find_allowed_roles(scenario, path, is_delegated=True) == ALLOWED_ROLES


@pytest.mark.parametrize("role", ROLES)
async def test_admins_see_all_agents_and_other_members_see_runnable_agents(scenario, role):
    client = scenario.clients[role]
    runnable_levels = {level for level in ALLOWED_ROLES if role in ALLOWED_ROLES[level]}
    visible_levels = set(ALLOWED_ROLES) if role in ("admin", "owner") else runnable_levels

    for path in ("/v1/agents", "/v1/names"):
        listed = {
            item["name"]: item["can_run"]
            for item in await client.list_all(path)
            if item["name"] in ALLOWED_ROLES
        }
        assert listed == {level: level in runnable_levels for level in visible_levels}
    for level in ALLOWED_ROLES:
        status, _ = await client.send("GET", f"/v1/agents/{scenario.agents[level]['id']}")
        assert status == (200 if level in visible_levels else 404)
        by_id = await client.list_all("/v1/names", id=scenario.agents[level]["id"].upper())
        assert [item["name"] for item in by_id] == ([level] if level in visible_levels else [])


async def test_issue_includes_the_name_of_a_hidden_assignee(scenario):
    issue = await scenario.clients["agent_owner"].create_issue(
        assignee=build_actor_ref(scenario.agents["only_me"]), status="backlog"
    )

    [delivery] = await update_issue(scenario.clients["member"], issue, status="todo")

    response = await scenario.clients["member"].get(build_issue_path(issue))
    assert (response["assignee"]["name"], response["status"], delivery["state"]) == (
        "only_me",
        "todo",
        "refused",
    )
