import pytest

from callup_chassis.clock import get_current_time
from callup_comments.directory.quotas import QuotaExceededError, check_quotas
from callup_contracts import limits
from callup_contracts.directory import Agent, Directory, Member, Project, Runtime, Token, Workspace
from callup_contracts.ids import generate_id

LONG_TEXT = "x" * limits.MAX_AGENT_BYTES


def build_record(kind, **fields):
    return kind(
        **{"id": generate_id(), "workspace_id": "w", "created_at": get_current_time(), "name": "name"}
        | fields
    )


def build_agent(owner_id, instructions=LONG_TEXT):
    return build_record(Agent, owner_id=owner_id, instructions=instructions)


def build_token(holder_id, purpose="member"):
    return build_record(Token, digest=generate_id(), purpose=purpose, holder_id=holder_id)


@pytest.fixture
def directory():
    directory = Directory(build_record(Workspace, id="w", issue_prefix="W"))
    for name in ("ann", "bob", "cy"):
        directory.apply_record(build_record(Member, id=name, name=name, role="member"))
    return directory


def fill_until_quota_exceeded(directory, build_next_record):
    """Returns the number of records that fitted, and the error's message."""
    for record_count in range(100_000):
        try:
            check_quotas(directory, record := build_next_record())
        except QuotaExceededError as error:
            return record_count, str(error)
        directory.apply_record(record)
    raise AssertionError("No quota stopped 100,000 records.")


@pytest.mark.parametrize(
    ("build_next_record", "min_count", "subject"),
    [
        (lambda: build_token("ann"), 15_000, "of ann"),
        (lambda: build_agent("ann"), 120, "of ann"),
        (lambda: build_record(Project, description="x" * 16_000), 1800, "project records"),
    ],
)
def test_quota_error_names_its_subject_and_other_members_are_unaffected(
    directory, build_next_record, min_count, subject
):
    record_count, message = fill_until_quota_exceeded(directory, build_next_record)

    assert record_count >= min_count
    assert f"{subject} would exceed the limit of 32 MiB" in message
    check_quotas(directory, build_agent("bob"))


def test_runtime_token_counts_against_its_owners_quota(directory):
    runtime = build_record(Runtime, owner_id="ann")
    directory.apply_record(runtime)
    usage = directory.quota_usage["ann"]

    directory.apply_record(build_token(runtime.id, "runtime").model_copy(update={"owner_id": "ann"}))

    assert directory.quota_usage["ann"] > usage


def test_full_workspace_can_still_archive_shrink_and_change_roles(directory):
    for name in ("ann", "bob"):
        fill_until_quota_exceeded(directory, lambda name=name: build_agent(name))
    _, message = fill_until_quota_exceeded(directory, lambda: build_token("cy"))
    agent = next(iter(directory.agents.values()))

    assert "directory would exceed the limit of 64 MiB" in message
    for changes in ({"archived": True}, {"runtime_id": generate_id()}, {"instructions": ""}):
        check_quotas(directory, agent.model_copy(update=changes))
    check_quotas(directory, directory.members["cy"].model_copy(update={"role": "admin"}))


def test_revoked_token_and_deleted_project_description_release_quota(directory):
    usage = directory.quota_usage.total()
    token, project = build_token("ann"), build_record(Project, description=LONG_TEXT)
    for record in (token, project):
        directory.apply_record(record)
        directory.apply_record(record.model_copy(update={"removed": True}))

    assert token.id not in directory.records
    assert (directory.get_name(project.id), directory.records[project.id].description) == ("name", "")
    assert directory.quota_usage.total() - usage < 2 * limits.KIB
