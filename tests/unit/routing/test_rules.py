"""The routing function and the router's decisions, as tables, with no server."""

import itertools
import random
from typing import get_args

import pytest

from callup_contracts.directory import Ref
from callup_contracts.messaging.commands import RequestDelivery, WithdrawDelivery
from callup_contracts.messaging.triggers import (
    ChangeFacts,
    CommentFacts,
    CommentsDeleted,
    CommentWritten,
    IssueState,
)
from callup_contracts.states import StatusCategory
from callup_router.models import IssueCursor
from callup_router.processor import RoutingBatch, process_trigger
from callup_router.rules import ThreadContext, resolve_routing
from callup_router.sequencing import sequence_triggers
from tests.support.markdown import parse_comment
from tests.unit.routing.directory_factories import NOW, build_actor_context, build_directory

DIRECTORY = build_directory()
SECRET_MENTION = "[@x](mention://agent/secret)"


def build_ref(name):
    return Ref(type=DIRECTORY.records[name].kind, id=name) if name else None


def format_routing(routing):
    """`ada/core:squad_leader` is Ada as Core's leader, and `!` gives the reason for not starting."""
    targets = (
        destination.agent_id
        + (f"/{destination.squad_id}" if destination.squad_id else "")
        + f":{destination.source}"
        + (f"!{destination.reason}" if destination.reason else "")
        for destination in routing.destinations
    )
    return " ".join([routing.rule, *targets])


class SimulatedIssue:
    """Passes comments through the parser and the router. Their ids count from 1."""

    def __init__(self, assignee):
        self.assignee, self.cursor, self.batch = build_ref(assignee), IssueCursor(id="i"), RoutingBatch({})
        self.threads, self.triggers = {}, []

    def submit_trigger(self, trigger_type, **fields):
        common_fields = {"workspace_id": "w", "revision": 0, "issue_id": "i", "trace_id": "t", "at": NOW}
        self.triggers.append(
            trigger_type(**common_fields, priority="none", number=self.cursor.number + 1, **fields)
        )
        self.batch.commands.clear()
        process_trigger(self.triggers[-1], self.cursor, DIRECTORY, self.batch)

    def write_comment(self, author, body, parent=None, skip=None, *, edit=None):
        parsed, comment_number = (
            parse_comment(body, DIRECTORY, build_actor_context(author).actor_ids),
            edit or len(self.threads) + 1,
        )
        self.threads.setdefault(comment_number, self.threads.get(parent, comment_number))
        facts = CommentFacts(
            writer=build_actor_context(author),
            note=parsed.note,
            mentions=parsed.mentions,
            mentions_all=parsed.mentions_all,
            parent_id=parent and str(parent),
            thread_id=parent and str(self.threads[parent]),
            assignee=self.assignee,
            choices={skip: "skip"} if skip else {},
        )
        self.submit_trigger(
            CommentWritten,
            trigger_id=str(comment_number),
            order=comment_number,
            facts=facts,
            body=body,
            edit=bool(edit),
        )
        return format_routing(self.batch.routes[f"i:{comment_number}"].routing)

    @property
    def commands(self):
        return " ".join(
            {RequestDelivery: "+", WithdrawDelivery: "-"}[type(command)] + command.agent_id
            for command in self.batch.commands
        )


# Each row: the assignee, the comments as (author, body, parent, unticked), and the routing of the last.
COMMENT_CASES = {
    "a note overrides a mention": ("cy", [("max", "/note @Ada")], "note"),
    "a note in an agent's thread": (None, [("ada", "hi"), ("max", "/note a", 1)], "note"),
    "mentions replace the assignee": ("cy", [("max", "@Bea @Ada")], "mention bea:mention ada:mention"),
    "a mention beside all": ("cy", [("max", "@all @Ada @Olive")], "mention ada:mention"),
    "a mention overrides a reply": (None, [("ada", "hi"), ("max", "@Bea", 1)], "mention bea:mention"),
    "a squad is its leader": (None, [("max", "@Core")], "mention ada/core:squad_leader"),
    "one trigger for one agent": (None, [("max", "@Ada @Core @Ada")], "mention ada/core:squad_leader"),
    "nothing replaces a refusal": ("cy", [("max", SECRET_MENTION)], "mention secret:mention!not_allowed"),
    "an unknown agent": (None, [("max", "[a](mention://agent/x)")], "mention x:mention!not_allowed"),
    "an unknown squad": (None, [("max", "[a](mention://squad/x)")], "mention x:squad_leader!not_allowed"),
    "an archived agent": ("cy", [("max", "@Old")], "mention old:mention!archived"),
    "an archived squad": (None, [("max", "@Past")], "mention bea/past:squad_leader!archived"),
    "an archived squad beside its leader": (None, [("max", "@Past @Bea")], "mention bea:mention"),
    "an unbound agent": (None, [("max", "@Loose")], "mention loose:mention!no_runtime"),
    "a removed runtime": (None, [("max", "@Stranded")], "mention stranded:mention!no_runtime"),
    "a missing tool": (None, [("max", "@Toolless")], "mention toolless:mention!no_runtime"),
    "unticking one": (None, [("max", "@Ada @Bea", None, "ada")], "mention ada:mention!unticked bea:mention"),
    "unticking the assignee": ("cy", [("max", "hi", None, "cy")], "top_level cy:assignee!unticked"),
    "all": ("cy", [("max", "@all")], "people"),
    "a member": ("cy", [("max", "@Olive")], "people"),
    "a member in a reply to an agent": (None, [("ada", "hi"), ("max", "@Olive", 1)], "people"),
    "an issue link": ("cy", [("max", "[CAL-1](mention://issue/1)")], "top_level cy:assignee"),
    "an unknown name": ("cy", [("max", "@nobody")], "top_level cy:assignee"),
    "an agent mentions another": (None, [("ada", "@Bea")], "mention bea:mention"),
    "an agent mentions itself": ("cy", [("ada", "@Ada @Core")], "mention"),
    "a result returns to the requester": (
        "cy",
        [("ada", "@Bea"), ("bea", "done", 1)],
        "agent_comment ada:reply",
    ),
    "a result returns only once": (
        "cy",
        [("ada", "@Bea"), ("bea", "done", 1), ("ada", "thanks", 2)],
        "agent_comment",
    ),
    "an agent that was not asked": (None, [("ada", "@Bea"), ("cy", "hm", 1)], "agent_comment"),
    "an agent answers a member": ("cy", [("max", "@Ada"), ("ada", "done", 1)], "agent_comment"),
    "an agent triggers the leader": ("core", [("bea", "done")], "agent_comment ada/core:squad_leader"),
    "the leader does not trigger itself": ("core", [("ada", "done")], "agent_comment"),
    "a reply to an agent": ("cy", [("max", "@Ada"), ("bea", "hi", 1), ("max", "a", 2)], "reply bea:reply"),
    "a reply to a private agent": (
        "cy",
        [("secret", "a"), ("max", "a", 1)],
        "reply secret:reply!not_allowed",
    ),
    "a thread's first mention": ("cy", [("max", "@Bea @Ada"), ("olive", "a", 1)], "thread bea:thread"),
    "a thread's first writer": (
        "cy",
        [("max", "/note"), ("bea", "a", 1), ("max", "@Ada", 1), ("olive", "a", 3)],
        "thread bea:thread",
    ),
    "a thread's squad": (None, [("max", "@Core"), ("olive", "a", 1)], "thread ada/core:thread"),
    "not a skipped or refused one": (
        None,
        [("max", "@Old @Ada @Bea", None, "ada"), ("olive", "a", 1)],
        "thread bea:thread",
    ),
    "not one in a note": (None, [("max", "/note @Ada"), ("olive", "a", 1)], "member_reply"),
    "not another thread's": (None, [("max", "@Ada"), ("max", "a"), ("olive", "a", 2)], "member_reply"),
    "adding to a request": ("cy", [("max", "a"), ("max", "b", 1), ("max", "c", 2)], "own_comment cy:thread"),
    "adding to a note": ("cy", [("max", "/note"), ("max", "b", 1)], "own_comment"),
    "adding to an unticked one": ("cy", [("max", "a", None, "cy"), ("max", "b", 1)], "own_comment"),
    "top level to an agent": ("cy", [("max", "a")], "top_level cy:assignee"),
    "top level to a squad": ("core", [("max", "a")], "top_level ada/core:squad_leader"),
    "top level to a member": ("olive", [("max", "a")], "top_level"),
    "top level to nobody": (None, [("max", "a")], "top_level"),
    "a reply to a member": ("cy", [("max", "a"), ("olive", "b", 1)], "member_reply"),
}


@pytest.mark.parametrize("case", COMMENT_CASES)
def test_comment_routing(case):
    assignee, comments, expected = COMMENT_CASES[case]
    issue = SimulatedIssue(assignee)
    assert [issue.write_comment(*comment) for comment in comments][-1] == expected


@pytest.mark.parametrize(
    ("bodies", "commands"),
    [
        (["@Ada a", "@Ada b"], "+ada"),
        (["@Ada", "@Ada @Bea"], "+ada +bea"),
        (["@Ada @Bea", "@Bea"], "-ada +bea"),
        (["@Ada", "plain"], "-ada"),
        (["@Ada", "plain", "@Ada"], "+ada"),
        (["@Ada", "/note @Ada"], "-ada"),
        (["/note @Ada", "@Ada"], "+ada"),
        (["@Ada", "@Core"], "+ada"),
        (["plain", "still plain"], "+cy"),
        (["plain", "@Ada"], "-cy +ada"),
        (["plain", "@Cy", "plain"], "-cy"),
        (["@Old", "@Old b"], ""),
    ],
)
def test_edit_requests_and_withdraws_deliveries(bodies, commands):
    issue = SimulatedIssue("cy")
    issue.write_comment("max", bodies[0])
    for body in bodies[1:]:
        issue.write_comment("max", body, edit=1)

    assert issue.commands == commands
    assert all(
        command.choice == "after" for command in issue.batch.commands if isinstance(command, RequestDelivery)
    )


def test_edit_keeps_a_skipped_agent_skipped():
    issue = SimulatedIssue(None)
    issue.write_comment("max", "@Ada", skip="ada")
    assert (issue.write_comment("max", "@Ada b", edit=1), issue.commands) == (
        "mention ada:mention!unticked",
        "",
    )


def test_thread_agent_follows_edits_and_deletions():
    issue = SimulatedIssue("cy")
    issue.write_comment("max", "a")
    issue.write_comment("max", "@Cy", edit=1)
    assert issue.write_comment("olive", "a", 1) == "thread cy:thread"

    issue.write_comment("max", "a", edit=1)
    issue.write_comment("max", "@Ada", 1)
    issue.write_comment("max", "@Bea", 1)
    issue.submit_trigger(CommentsDeleted, comment_ids=["3"])
    assert issue.commands == "-ada"
    assert issue.write_comment("olive", "a", 1) == "thread bea:thread"


def route_change(before, after, author=None, **options):
    before, after = (
        state and IssueState(category=state[0], assignee=build_ref(state[1])) for state in (before, after)
    )
    facts = ChangeFacts(
        writer=author or build_actor_context("max"), issue_id="i", before=before, after=after, **options
    )
    return format_routing(resolve_routing(facts, DIRECTORY, ThreadContext()))


@pytest.mark.parametrize(("old", "new"), list(itertools.product(get_args(StatusCategory), repeat=2)))
def test_change_routing_between_any_two_categories(old, new):
    assigned = "no_start" if new == "backlog" else "assignment ada:assignee"
    promoted = old == "backlog" and new in ("todo", "in_progress", "in_review", "blocked")

    for before in (None, (old, None), (old, "bea"), (old, "max"), (old, "core")):
        assert route_change(before, (new, "ada")) == assigned
    assert route_change((old, "ada"), (new, "ada")) == (
        "left_backlog ada:assignee" if promoted else "no_start"
    )
    assert route_change((old, "ada"), (new, "max")) == route_change((old, "ada"), (new, None)) == "no_start"
    assert route_change((new, "ada"), (new, "ada"), start_now=True) == "start_now ada:assignee"


def test_change_can_target_a_squad_be_refused_or_skip_the_start():
    assert route_change(None, ("todo", "core")) == "assignment ada/core:squad_leader"
    assert route_change(None, ("todo", "ada"), start=False) == "assignment ada:assignee!not_started"
    assert (
        route_change(("backlog", "secret"), ("todo", "secret")) == "left_backlog secret:assignee!not_allowed"
    )


def test_run_does_not_trigger_its_agent_on_its_own_issue_only():
    here, elsewhere = (
        build_actor_context("ada", run_issue_id="i"),
        build_actor_context("ada", run_issue_id="j"),
    )

    assert route_change(("todo", None), ("todo", "ada"), here) == "no_start"
    assert route_change(("todo", None), ("todo", "core"), here) == "no_start"
    assert route_change(("backlog", "ada"), ("todo", "ada"), here) == "no_start"
    assert route_change(("todo", None), ("todo", "bea"), here) == "assignment bea:assignee"
    assert route_change(("todo", None), ("todo", "ada"), elsewhere) == "assignment ada:assignee"


def test_triggers_are_processed_once_and_in_order_for_any_arrival_order():
    rng, issue = random.Random(1), SimulatedIssue(None)
    for number in range(30):
        issue.write_comment("max", "a", edit=1 if number % 7 == 6 else None)
    for _ in range(200):
        arriving, processed, buffered = rng.sample(issue.triggers * 2, 60), [], []
        while arriving:
            count = rng.randint(1, 8)
            turn = sequence_triggers(len(processed), buffered + arriving[:count])
            processed, buffered, arriving = (
                processed + turn.ready,
                turn.early,
                turn.deferred + arriving[count:],
            )
            assert not any(trigger.edit for trigger in turn.ready[:-1])
        assert processed == issue.triggers
