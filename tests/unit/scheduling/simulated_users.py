"""Simulated API requests of members and agents. The real router converts them into commands."""

from itertools import islice
from typing import NamedTuple, get_args

from callup_contracts.directory import Agent, Author, Directory, Member, Ref, Runtime, Workspace
from callup_contracts.messaging.commands import DecideApproval, Reconcile, StopRun
from callup_contracts.messaging.triggers import (
    ActorContext,
    ChangeFacts,
    CommentFacts,
    CommentsDeleted,
    CommentWritten,
    DeliveryActionRequested,
    IssueChanged,
    IssueDeleted,
    IssueState,
    RunRetried,
)
from callup_contracts.states import Priority
from callup_router.models import IssueCursor
from callup_router.processor import RoutingBatch, process_trigger

MEMBER_IDS = ("ann", "bob", "cy")
AGENT_IDS = ("ada", "eve", "max")
DESKTOP_ID, LAPTOP_ID = RUNTIME_IDS = ("desktop", "laptop")
MAX_HOPS = 2


def build_directory(now):
    common_fields = {"workspace_id": "w", "created_at": now}
    directory = Directory(Workspace(id="w", name="W", issue_prefix="W", max_hops=MAX_HOPS, **common_fields))
    for member_id in MEMBER_IDS:
        directory.apply_record(Member(id=member_id, name=member_id, role="member", **common_fields))
    for runtime_id in RUNTIME_IDS:
        directory.apply_record(Runtime(id=runtime_id, name=runtime_id, owner_id="ann", **common_fields))
    for agent_id, runtime_id in zip(AGENT_IDS, (DESKTOP_ID, DESKTOP_ID, LAPTOP_ID), strict=True):
        settings = {"access": "workspace", "max_concurrent_runs": 2, "runtime_id": runtime_id}
        directory.apply_record(Agent(id=agent_id, name=agent_id, owner_id="ann", **settings, **common_fields))
    return directory


class SimulatedIssue:
    def __init__(self, issue_id):
        self.id, self.cursor, self.priority = issue_id, IssueCursor(id=issue_id), "none"
        self.state = IssueState(category="todo", assignee=None)


class SimulatedComment(NamedTuple):
    issue: SimulatedIssue
    actor: ActorContext


class SimulatedUsers:
    def __init__(self, simulation, issue_count):
        self.simulation, self.random, self.directory = simulation, simulation.random, simulation.directory
        self.repository = simulation.repository
        self.issues, self.comments, self.routing_decisions = {}, {}, {}
        for _ in range(issue_count):
            self._create_issue()

    def post_member_comment(self):
        self._post_comment(self._choose_issue(), self._choose_member())

    def post_comments_to_run(self):
        """Simulate a member who watches a run, on a page that may be stale."""
        if run := self._choose_recent(self.repository.runs, lambda run: run.state != "queued"):
            seen_runs = {run.agent_id: run.id} if self.random.random() < 0.5 else {}
            for _ in range(self.random.randint(1, 3)):
                self._post_comment(
                    self.issues[run.issue_id], self._choose_member(), [run.agent_id], seen_runs
                )

    def post_agent_comment(self):
        if run := self._choose_recent(self.repository.runs, lambda run: run.state == "running"):
            author = Author(type="agent", id=run.agent_id, name=run.agent_id)
            hop = run.hop + self.random.choice((1, MAX_HOPS + 1))
            self._post_comment(
                self._choose_issue(), ActorContext(author=author, actor_ids=run.actor_ids, hop=hop)
            )

    def edit_comment(self):
        if self.comments:
            comment_id = self._choose_comment_id()
            issue, actor = self.comments[comment_id]
            facts = CommentFacts(writer=actor, mentions=_build_refs(self._choose_agent_ids()))
            self._route_trigger(
                CommentWritten, issue, comment_id, facts=facts, body=self._generate_body(), edit=True
            )

    def delete_comment(self):
        if self.comments:
            comment_id = self._choose_comment_id()
            self._route_trigger(
                CommentsDeleted, self.comments.pop(comment_id).issue, comment_ids=[comment_id]
            )

    def update_issue(self):
        issue = self._choose_issue()
        issue.priority, before = self.random.choice(get_args(Priority)), issue.state
        issue.state = IssueState(
            category=self.random.choice(("todo", "todo", "done")),
            assignee=self.random.choice([before.assignee, None, *_build_refs(AGENT_IDS)]),
        )
        facts = ChangeFacts(writer=self._choose_member(), issue_id=issue.id, before=before, after=issue.state)
        self._route_trigger(IssueChanged, issue, self.simulation.generate_id("change"), facts=facts)

    def delete_issue(self):
        issue = self.issues.pop(self._choose_issue().id)
        self.comments = {key: comment for key, comment in self.comments.items() if comment.issue is not issue}
        self._route_trigger(IssueDeleted, issue)
        self._create_issue()

    def stop_run(self):
        if run := self._choose_recent(self.repository.runs, lambda run: run.finished_at is None):
            self.simulation.publish_command(
                StopRun(workspace_id="w", runtime_id=run.runtime_id, run_id=run.id)
            )

    def approve_request(self):
        if run := self._choose_recent(self.repository.runs, lambda run: run.approvals):
            approval = self.random.choice(run.approvals)
            self.simulation.publish_command(
                DecideApproval(
                    workspace_id="w",
                    runtime_id=run.runtime_id,
                    run_id=run.id,
                    approval_id=approval.id,
                    decision="once",
                )
            )

    def retry_run(self):
        if run := self._choose_recent(self.repository.runs, lambda run: run.state in ("failed", "cancelled")):
            actor, entry_id = self._choose_member(), self.simulation.generate_id("retry")
            self._route_trigger(
                RunRetried,
                self.issues[run.issue_id],
                entry_id,
                writer=actor,
                run_id=run.id,
                agent_id=run.agent_id,
            )

    def request_random_delivery_action(self):
        """Sometimes sends two requests, because the API validates against a projection that can be stale."""
        states = ("failed", "withdrawn", "held", "waiting")
        delivery = self._choose_recent(self.repository.deliveries, lambda delivery: delivery.state in states)
        if delivery is None or delivery.source == "retry":
            return
        for _ in range(self.random.choice((1, 1, 2))):
            action = self.random.choice(("resume", "drop")) if delivery.state == "held" else "retry"
            self.request_delivery_action(delivery, action)

    def request_delivery_action(self, delivery, action):
        can_choose_mode = action == "retry" and delivery.origin.kind == "comment" and not delivery.origin.hop
        self._route_trigger(
            DeliveryActionRequested,
            self.issues[delivery.issue_id],
            action=action,
            choice=self.random.choice(("steer", "after", "restart")) if can_choose_mode else "after",
            trigger_id=delivery.trigger_id,
            agent_id=delivery.agent_id,
        )

    def update_agent(self):
        choose = self.random.choice
        agent = self.directory.agents[choose(AGENT_IDS)]
        rebinding = {"runtime_id": choose([*RUNTIME_IDS, *RUNTIME_IDS, None]), "binding": agent.binding + 1}
        updates = [
            {"access": choose(("workspace", "workspace", "only_me"))},
            {"access": "specific_people", "allowed_member_ids": [choose(MEMBER_IDS)]},
            {"daily_token_budget": choose((None, 30, 150))},
            {"max_concurrent_runs": self.random.randint(1, 3)},
            rebinding,
            {"archived": True, "archivings": agent.archivings + 1},
        ]
        if agent.archived:
            updates = [{"archived": False}]
        elif agent.runtime_id is None:
            updates = [rebinding]
        self.directory.apply_record(agent.model_copy(update=choose(updates)))
        if agent.runtime_id:
            self.simulation.publish_command(Reconcile(workspace_id="w", runtime_id=agent.runtime_id))

    def _post_comment(self, issue, actor, agent_ids=None, seen_runs=None):
        comment_id, agent_ids = self.simulation.generate_id("comment"), agent_ids or self._choose_agent_ids()
        modes = self.random.choices(("steer", "after", "restart", "skip", None), (8, 3, 1, 1, 3), k=2)
        choices = {agent_id: mode for agent_id, mode in zip(agent_ids, modes, strict=False) if mode}
        facts = CommentFacts(writer=actor, mentions=_build_refs(agent_ids), choices=choices)
        self.comments[comment_id] = SimulatedComment(issue, actor)
        self._route_trigger(
            CommentWritten,
            issue,
            comment_id,
            facts=facts,
            body=self._generate_body(),
            seen_runs=seen_runs or {},
        )

    def _route_trigger(self, trigger_class, issue, entry_id=None, **fields):
        number, batch = issue.cursor.number + 1, RoutingBatch(self.routing_decisions)
        if entry_id:
            fields |= {"trigger_id": entry_id, "order": number}
        trigger = trigger_class(
            workspace_id="w",
            revision=0,
            issue_id=issue.id,
            trace_id="t",
            number=number,
            at=self.simulation.now,
            priority=issue.priority,
            **fields,
        )
        process_trigger(trigger, issue.cursor, self.directory, batch)
        for command in batch.commands:
            self.simulation.publish_command(command)

    def _choose_recent(self, table, predicate):
        """Return a random one of the last 10 records in `table` that satisfies `predicate`, or None."""
        recent_records = islice(reversed(table.values()), 10)
        matches = [
            record for record in recent_records if record.issue_id in self.issues and predicate(record)
        ]
        return self.random.choice(matches) if matches else None

    def _create_issue(self):
        issue = SimulatedIssue(self.simulation.generate_id("issue"))
        self.issues[issue.id] = issue

    def _choose_issue(self):
        return self.random.choice(list(self.issues.values()))

    def _choose_comment_id(self):
        return self.random.choice(list(self.comments)[-6:])

    def _choose_member(self):
        member_id = self.random.choice(MEMBER_IDS)
        return ActorContext(author=Author(type="member", id=member_id, name=member_id), actor_ids=[member_id])

    def _choose_agent_ids(self):
        return self.random.sample(AGENT_IDS, self.random.randint(1, 2))

    def _generate_body(self):
        """The length's parity is random: see `MemoryRepository.execute_read`."""
        return self.simulation.generate_id("text") + "!" * self.random.randrange(2)


def _build_refs(agent_ids):
    return [Ref(type="agent", id=agent_id) for agent_id in agent_ids]
