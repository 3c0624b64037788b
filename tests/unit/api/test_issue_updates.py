"""Validating an update request, and resolving it to an issue's new field values."""

import pytest

from callup_chassis.http.problems import ProblemError
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.updates import resolve_update
from callup_contracts.api.issues import IssueUpdate
from callup_contracts.directory import Ref
from tests.unit.routing.directory_factories import NOW, build_actor_context, build_directory

DIRECTORY = build_directory()
MEMBER = build_actor_context("max")
RUN = build_actor_context("ada", run_id="run")
SECRET_AGENT = {"type": "agent", "id": "secret"}


@pytest.fixture
def issue():
    return StoredIssue(
        id="issue",
        workspace_id="w",
        number=1,
        title="Title",
        description="Text",
        assignee=Ref(type="agent", id="ada"),
        creator=MEMBER.author,
        created_at=NOW,
        updated_at=NOW,
        version=1,
    )


@pytest.mark.parametrize(
    ("update", "expected_changes"),
    [
        ({}, {}),
        ({"title": "Title", "status": "todo", "assignee": {"type": "agent", "id": "ada"}}, {}),
        ({"title": None, "description": None, "priority": None, "status": None}, {}),
        ({"description": ""}, {"description": ""}),
        ({"assignee": None}, {"assignee": None}),
        ({"status": "In Review"}, {"status_id": "in_review", "category": "in_review"}),
    ],
)
def test_only_requested_values_that_differ_are_changed(issue, update, expected_changes):
    changed_names = resolve_update(DIRECTORY, MEMBER, issue, IssueUpdate(**update)).assign_to(issue)

    assert {name: getattr(issue, name) for name in changed_names} == expected_changes


@pytest.mark.parametrize(
    ("actor", "update", "expected_code"),
    [
        (MEMBER, {"status": "unknown"}, "invalid"),
        (MEMBER, {"project_id": "unknown"}, "invalid"),
        (MEMBER, {"assignee": {"type": "member", "id": "unknown"}}, "invalid"),
        (MEMBER, {"assignee": {"type": "squad", "id": "unknown"}}, "invalid"),
        (MEMBER, {"assignee": {"type": "agent", "id": "unknown"}}, "not_allowed"),
        (MEMBER, {"assignee": SECRET_AGENT}, "not_allowed"),
        (MEMBER, {"assignee": {"type": "agent", "id": "old"}}, "archived"),
        (MEMBER, {"assignee": {"type": "squad", "id": "past"}}, "archived"),
        (RUN, {"title": "New"}, "not_allowed"),
    ],
)
def test_invalid_or_forbidden_update_is_rejected(issue, actor, update, expected_code):
    with pytest.raises(ProblemError) as error:
        resolve_update(DIRECTORY, actor, issue, IssueUpdate(**update))

    assert error.value.problem.code == expected_code


def test_preview_defers_a_refusal_only_if_the_change_has_a_target(issue):
    update = IssueUpdate(assignee=SECRET_AGENT)
    assert resolve_update(DIRECTORY, MEMBER, issue, update, is_preview=True).assignee.id == "secret"

    backlog_update = IssueUpdate(assignee=SECRET_AGENT, status="backlog")
    with pytest.raises(ProblemError, match="Access"):
        resolve_update(DIRECTORY, MEMBER, issue, backlog_update, is_preview=True)
