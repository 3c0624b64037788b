"""After any sequence of changes, a preview equals the outcome of the same request."""

import asyncio
import random

import pytest

from tests.support.api import format_mention
from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.team import create_team

pytestmark = pytest.mark.usefixtures("no_scans")
STEP_COUNT = 45


def summarize_preview(preview):
    return {(target["agent_id"], target["source"], target["reason"]) for target in preview["targets"]}


def summarize_outcome(deliveries):
    return {
        (
            delivery["agent_id"],
            delivery["source"],
            delivery["reason"] if delivery["state"] in ("refused", "skipped") else None,
        )
        for delivery in deliveries
    }


class RandomScenario:
    """Random actions on one issue. One agent has a run, so that it can comment. The others are offline."""

    def __init__(self, team, seed):
        self.team, self.rng, self.comments, self.rules = team, random.Random(seed), [], set()

    async def set_up(self):
        owner, offline = self.team.owner, await self.team.add_runtime(connect=False)
        self.members = [owner, await self.team.add_member("Bob")]
        self.agents = [await owner.create_agent(name, offline) for name in ("Ada", "Bea", "Cy")]
        core = await create_squad(owner, "Core", self.agents[0])
        self.assignees = [None, build_actor_ref(core, "squad"), *map(build_actor_ref, self.agents)]
        self.issue, online = await owner.create_issue(), await self.team.add_runtime()
        await owner.create_agent("Dot", online)
        await self.members[1].post_comment(await owner.create_issue(), "@Dot go")
        self.writers = [
            *self.members,
            *self.members,
            self.team.create_run_client(await online.start_next_run()),
        ]

    async def post_random_comment(self):
        rng, writer = self.rng, self.rng.choice(self.writers)
        fragments = ["@Core", "@Bea", "@all", "@Bob", "/note", "@Dot", *map(format_mention, self.agents)]
        draft = {"body": " ".join([*rng.choices(fragments, k=rng.choice((0, 0, 0, 1, 2))), "hello"])}
        if self.comments and rng.random() < 0.7:
            draft["parent_id"] = rng.choice(self.comments[-3:])[1]["id"]
        if rng.random() < 0.2:
            draft["delivery"] = {rng.choice(self.agents)["id"]: "skip"}
        preview = await writer.post(build_issue_path(self.issue, "/comments/preview"), draft)
        self.comments.append((writer, await writer.post(build_issue_path(self.issue, "/comments"), draft)))
        await self.assert_preview_matches(preview, self.comments[-1][1]["id"], draft)

    async def apply_random_change(self):
        rng, member = self.rng, self.rng.choice(self.members)
        fields = {"assignee": rng.choice(self.assignees), "status": rng.choice(("backlog", "todo", "done"))}
        update = dict(rng.sample(list(fields.items()), rng.randint(1, 2)), start=rng.random() < 0.8)
        preview_status, preview = await member.send("POST", build_issue_path(self.issue, "/preview"), update)
        status, changed = await member.send("PATCH", build_issue_path(self.issue), update)
        if status >= 400:
            assert (preview["code"] if preview_status >= 400 else preview["targets"][0]["reason"]) == changed[
                "code"
            ]
        elif changed["change_id"]:
            await self.assert_preview_matches(preview, changed["change_id"], update)
        else:
            assert preview["targets"] == []

    async def edit_random_comment(self):
        if member_comments := [authored for authored in self.comments if authored[0] in self.members]:
            author, comment = self.rng.choice(member_comments)
            await author.patch(f"/v1/comments/{comment['id']}", {"body": self.rng.choice(("@Cy", "plain"))})
            await author.wait_for_routing(comment["id"])

    async def reconfigure_agent(self):
        setting = self.rng.choice(
            [{"access": "only_me"}, {"access": "workspace"}, {"archived": True}, {"archived": False}]
        )
        await self.team.owner.patch(f"/v1/agents/{self.rng.choice(self.agents)['id']}", setting)

    async def assert_preview_matches(self, preview, trigger_id, request_body):
        deliveries = await self.team.owner.wait_for_routing(trigger_id)
        rule = (await self.team.owner.get(f"/v1/triggers/{trigger_id}/explanation"))["rule"]
        assert (preview["rule"], summarize_preview(preview)) == (rule, summarize_outcome(deliveries)), (
            request_body
        )
        assert all(target["will_start"] == (target["reason"] is None) for target in preview["targets"])
        self.rules.add(rule)


async def test_preview_equals_the_outcome(stack, stack_operator):
    async def run_scenario(seed):
        async with create_team(stack, stack_operator) as team:
            scenario = RandomScenario(team, seed)
            await scenario.set_up()
            actions = (
                scenario.post_random_comment,
                scenario.apply_random_change,
                scenario.edit_random_comment,
                scenario.reconfigure_agent,
            )
            for action in scenario.rng.choices(actions, (12, 5, 1, 2), k=STEP_COUNT):
                await action()
            return scenario.rules

    rules = set().union(*await asyncio.gather(*map(run_scenario, range(6))))

    assert rules >= {"note", "mention", "people", "agent_comment", "reply", "thread", "own_comment"}
    assert rules >= {"top_level", "member_reply", "assignment", "left_backlog", "no_start"}
