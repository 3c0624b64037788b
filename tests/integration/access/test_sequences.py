"""Random request sequences, checked against an independent model of Access."""

import asyncio
import random

import pytest

from tests.support.api import format_mention
from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.team import create_team

pytestmark = pytest.mark.usefixtures("no_scans")
STEP_COUNT = 45


class RandomScenario:
    def __init__(self, team, seed):
        self.team, self.owner, self.rng = team, team.owner, random.Random(seed)
        self.actor_ids_by_run, self.active_tasks, self.ended_run_ids, self.comments, self.entries = (
            {},
            [],
            [],
            [],
            {},
        )
        self.delegated_trigger_count = 0

    async def set_up(self):
        self.members = [
            self.owner,
            await self.team.add_member("Bob", "admin"),
            await self.team.add_member("Cat"),
        ]
        self.runtime = await self.team.add_runtime(steering=False)
        self.agents = [await self.owner.create_agent(name, self.runtime) for name in ("Ada", "Bea", "Cy")]
        self.allowed_member_ids = {
            agent["id"]: {member.id for member in self.members} for agent in self.agents
        }
        core = await create_squad(self.owner, "Core", self.agents[0])
        self.comment_bodies = ["plain", "@Core", *map(format_mention, self.agents)]
        self.assignees = [build_actor_ref(core, "squad"), *map(build_actor_ref, self.agents)]
        self.issue = await self.owner.create_issue()

    def choose_client(self):
        return self.rng.choice(
            self.members + [self.team.create_run_client(task) for task in self.active_tasks]
        )

    async def post_comment(self):
        client, draft = self.choose_client(), {"body": self.rng.choice(self.comment_bodies)}
        if self.comments and self.rng.random() < 0.4:
            draft["parent_id"] = self.rng.choice(self.comments)[1]
        self.comments.append(
            (client, (await client.post(build_issue_path(self.issue, "/comments"), draft))["id"])
        )

    async def edit_comment(self):
        if self.comments:
            client, comment_id = self.rng.choice(self.comments)
            await client.send(
                "PATCH", f"/v1/comments/{comment_id}", {"body": self.rng.choice(self.comment_bodies)}
            )
            await self.owner.wait_for_routing(comment_id)

    async def update_issue(self):
        update = {"assignee": self.rng.choice(self.assignees), "status": self.rng.choice(("backlog", "todo"))}
        await self.choose_client().send(
            "PATCH", build_issue_path(self.issue), dict([self.rng.choice(list(update.items()))])
        )

    async def start_assignee(self):
        await self.choose_client().send("POST", build_issue_path(self.issue, "/start"))

    async def finish_run(self):
        if self.active_tasks and self.runtime.socket:
            task = self.active_tasks.pop(self.rng.randrange(len(self.active_tasks)))
            self.ended_run_ids.append(task["run_id"])
            outcome = self.rng.choice(("completed", "failed"))
            await self.runtime.finish_run(task, outcome, output=self.rng.choice(self.comment_bodies))

    async def retry_run(self):
        if self.ended_run_ids:
            await self.rng.choice(self.members).send(
                "POST", f"/v1/runs/{self.rng.choice(self.ended_run_ids)}/retry"
            )

    async def set_access(self):
        agent, listed = self.rng.choice(self.agents), self.rng.choice(self.members).id
        levels = {
            "only_me": set(),
            "specific_people": {listed},
            "workspace": {item.id for item in self.members},
        }
        access = self.rng.choice(list(levels))
        await self.owner.patch(
            f"/v1/agents/{agent['id']}", {"access": access, "allowed_member_ids": [listed]}
        )
        self.allowed_member_ids[agent["id"]] = levels[access] | {self.owner.id}

    async def toggle_runtime(self):
        if self.runtime.socket and self.rng.random() < 0.5:
            await self.runtime.disconnect()
            await self.runtime.wait_for_presence(online=False)
        elif not self.runtime.socket:
            await self.runtime.connect(
                steering=False, active_run_ids=[task["run_id"] for task in self.active_tasks]
            )

    async def verify_new_tasks(self):
        """Wait for the pipeline to drain, so that each new task was dispatched under the current Access."""
        for entry in await self.owner.list_all(build_issue_path(self.issue, "/timeline")):
            if entry["id"] not in self.entries:
                self.entries[entry["id"]] = entry
                await self.owner.wait_for_routing(entry["id"])
        if self.runtime.socket:
            await self.runtime.wait_for_pending_frames()
        for task in self.runtime.get_frames("task"):
            if task["run_id"] not in self.actor_ids_by_run:
                await self.runtime.send("started", run_id=task["run_id"])
                await self.verify_run_actors(
                    task, await self.owner.wait_for_run(task["run_id"], state="running")
                )

    async def verify_run_actors(self, task, run):
        comment_ids, members = {comment["id"] for comment in task["comments"]}, set()
        for entry in await self.owner.list_all(build_issue_path(self.issue, "/timeline")):
            run_ids = [item["retry_run_id"] or item["run_id"] for item in entry["deliveries"]]
            if entry["id"] in comment_ids or run["id"] in run_ids:
                members |= (
                    self.actor_ids_by_run[entry["run_id"]] if entry["run_id"] else {entry["author"]["id"]}
                )
                self.delegated_trigger_count += bool(entry["run_id"])
        assert members and members <= self.allowed_member_ids[task["agent_id"]]
        assert members == set(run["actor_ids"])
        self.actor_ids_by_run[run["id"]] = members
        self.active_tasks.append(task)


async def test_random_request_sequences_never_run_an_agent_without_access(stack, stack_operator):
    async def run_scenario(seed):
        async with create_team(stack, stack_operator) as team:
            scenario = RandomScenario(team, seed)
            await scenario.set_up()
            actions = (
                scenario.post_comment,
                scenario.edit_comment,
                scenario.update_issue,
                scenario.start_assignee,
                scenario.finish_run,
                scenario.retry_run,
            )
            actions += (scenario.set_access, scenario.toggle_runtime)
            for action in scenario.rng.choices(actions, (7, 1, 2, 1, 5, 1, 4, 2), k=STEP_COUNT):
                await action()
                await scenario.verify_new_tasks()
            return scenario

    scenarios = await asyncio.gather(*map(run_scenario, range(5)))

    assert sum(len(scenario.actor_ids_by_run) for scenario in scenarios) > 10
    assert sum(scenario.delegated_trigger_count for scenario in scenarios) > 0
