"""Request builders and result summaries for the tests of routing and Access."""

import pytest

from tests.support.waiting import wait_until


@pytest.fixture
async def runtime(team):
    """A shared runtime of the workspace's owner. It is offline until the test connects it."""
    return await team.add_runtime(connect=False, shared=True)


def build_actor_ref(record, kind="agent"):
    return {"type": kind, "id": record["id"]}


def build_issue_path(issue, suffix=""):
    return f"/v1/issues/{issue['id']}{suffix}"


def summarize_deliveries(deliveries):
    """Maps each agent's name to `(source, state, reason)`. The reason is None while the delivery waits."""
    return {
        delivery["agent_name"]: (
            delivery["source"],
            delivery["state"],
            None if delivery["state"] == "waiting" else delivery["reason"],
        )
        for delivery in deliveries
    }


def list_triggered_agents(deliveries):
    return [
        delivery["agent_name"] for delivery in deliveries if delivery["state"] in ("waiting", "delivered")
    ]


async def update_issue(client, issue, **fields):
    """Returns the deliveries that the change caused."""
    change_id = (await client.patch(build_issue_path(issue), fields))["change_id"]
    return await client.wait_for_routing(change_id) if change_id else []


async def create_squad(client, name, leader, *members, **fields):
    return await client.post(
        "/v1/squads", {"name": name, "leader_id": leader["id"], "members": members, **fields}
    )


async def start_latest_run(runtime, issue, agent):
    """Start the latest task of `agent` on `issue`, and return it. Other tasks are ignored."""

    def list_tasks():
        return [
            task
            for task in runtime.get_frames("task")
            if task["issue"]["id"] == issue["id"] and task["agent_id"] == agent["id"]
        ]

    return await runtime.start_run((await wait_until(list_tasks))[-1])
