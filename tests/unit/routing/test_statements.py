"""Maps each specified behavior of mentions and assignment to the test that verifies it.

A reference is `FILE::TEST`, without `.py` and the `test_` prefix. It may end in `::CASE` for one test case.
"""

import re
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parents[2]

RULES_FILE = "unit/routing/test_rules"
COMMENTS_FILE = "integration/routing/test_comments"
ASSIGNMENT_FILE = "integration/routing/test_assignment"
ACCESS_FILE = "integration/access/test_trigger_paths"
CHATS_FILE = "integration/chat/test_chats"
WEB_MENTIONS_FILE = "e2e/web/test_mentions"
WEB_ASSIGNMENT_FILE = "e2e/web/test_assignment"
WORKFLOWS_FILE = "e2e/runtime/test_workflows"

COMMENT_ROUTING = f"{RULES_FILE}::comment_routing"
CHANGE_ROUTING = f"{RULES_FILE}::change_routing_between_any_two_categories"
RUN_PER_AGENT = f"{COMMENTS_FILE}::each_mentioned_agent_gets_a_run_and_the_issue_is_unchanged"
COALESCING = f"{COMMENTS_FILE}::comments_coalesce_into_one_run_while_the_runtime_is_offline"
PREVIEW_REFUSALS = f"{COMMENTS_FILE}::preview_reports_sources_and_refusals_and_stores_nothing"
ASSIGNMENT_RUN = f"{ASSIGNMENT_FILE}::assignment_starts_one_run_that_waits_for_its_own_runtime"
TASK_CONTENTS = f"{ASSIGNMENT_FILE}::task_includes_agent_issue_project_and_triggers"
SQUAD_LEADER = f"{ASSIGNMENT_FILE}::squad_leader_starts_first_with_the_roster_and_its_duty"
NO_START = f"{ASSIGNMENT_FILE}::start_false_applies_to_one_change_only"
NO_STOP = f"{ASSIGNMENT_FILE}::issue_changes_do_not_stop_a_run_and_its_end_sets_no_status"
ACCESS = f"{ACCESS_FILE}::access_is_enforced_on_every_trigger_path"
ALL_MENTION = "integration/api/test_inbox::all_mention_notifies_existing_members_and_triggers_no_agent"
CLI_ASSIGNMENT = "e2e/cli/test_issues::documented_assignment_commands_succeed"
STEER_RECEIPT = f"{WEB_MENTIONS_FILE}::steer_shows_read_receipt_and_log_marker"
DELIVERY_CHOICES = f"{WEB_MENTIONS_FILE}::after_skip_and_restart_choices_apply_to_running_agent"
ASSIGNED_WORK = f"{WORKFLOWS_FILE}::assigned_issue_is_implemented_committed_and_set_to_in_review"

MENTION_STATEMENTS = {
    "A mention starts a run from that comment": (
        "integration/routing/test_pipeline::mention_reaches_the_runtime_and_its_output_is_the_reply"
    ),
    "A mention changes neither assignee nor status": RUN_PER_AGENT,
    "One comment can start many agents, with one run each": RUN_PER_AGENT,
    "The run's focus is its comments, including coalesced ones": COALESCING,
    "Selecting a name shows a preview": (
        f"{WEB_MENTIONS_FILE}::mentioned_agent_is_previewed_started_and_replies"
    ),
    "The preview lists exactly the agents that start": (
        "integration/routing/test_previews::preview_equals_the_outcome"
    ),
    "The preview gives each target's source": PREVIEW_REFUSALS,
    "The preview gives each target's refusal reason": PREVIEW_REFUSALS,
    "Skipping an agent applies to one comment, and changes neither its text nor Access": (
        f"{COMMENTS_FILE}::skip_choice_is_stored_and_applies_to_one_comment"
    ),
    "The run waits until its runtime is online": COALESCING,
    "A reply to an agent is routed to it": f"{COMMENT_ROUTING}::a reply to an agent",
    "A thread keeps its agent": f"{COMMENT_ROUTING}::a thread's first writer",
    "A new thread is routed to the assigned agent": f"{COMMENT_ROUTING}::top level to an agent",
    "A new thread is routed to the assigned squad's leader": f"{COMMENT_ROUTING}::top level to a squad",
    "A reply to a member is not routed to the assignee": f"{COMMENT_ROUTING}::a reply to a member",
    "Mentioning an agent excludes the assignee": f"{COMMENT_ROUTING}::mentions replace the assignee",
    "Mentioning a member excludes the assignee": f"{COMMENT_ROUTING}::a member",
    "A reply waits for an offline agent, and does not start the assignee": COALESCING,
    "A reply waits for a busy agent": f"{COMMENTS_FILE}::reply_waits_for_its_busy_agent",
    "A steer joins the executing run after its current step": (
        f"{WORKFLOWS_FILE}::steer_during_command_reaches_next_request_or_next_run"
    ),
    "The composer shows the delivery mode, and offers four": DELIVERY_CHOICES,
    "A message can wait for the next run": DELIVERY_CHOICES,
    "A message can restart the run": (
        f"{WORKFLOWS_FILE}::session_and_files_survive_restart_delivery_and_daemon_crash"
    ),
    "A message can skip every agent": DELIVERY_CHOICES,
    "A steer shows as unread, then as read": STEER_RECEIPT,
    "The log marks the step at which a steer was read": STEER_RECEIPT,
    "A failed steer can be retried, or sent as a new run": (
        f"{WEB_MENTIONS_FILE}::failed_steer_is_retried_then_sent_as_new_run"
    ),
    "A comment with an attachment waits for the next run": (
        f"{WEB_MENTIONS_FILE}::comment_with_attachment_cannot_steer_and_attachment_downloads"
    ),
    "Steering is offered only if the tool supports it": (
        f"{WEB_MENTIONS_FILE}::steer_choice_is_hidden_if_tool_cannot_steer"
    ),
    "A preference sets the default delivery mode": (
        f"{WEB_MENTIONS_FILE}::reply_preference_sets_default_choice"
    ),
    "In a chat, a steer stops the current reply first": (
        f"{CHATS_FILE}::messages_queue_during_run_and_steer_restarts_it"
    ),
    "New comments join the queued run": COALESCING,
    "Mentioning one agent twice is one trigger": f"{COMMENT_ROUTING}::one trigger for one agent",
    "A note starts no agent": f"{COMMENT_ROUTING}::a note overrides a mention",
    "@all notifies every member, and excludes the assignee": ALL_MENTION,
    "@all triggers no agent": ALL_MENTION,
    "An agent that is mentioned with @all still starts": f"{COMMENT_ROUTING}::a mention beside all",
    "A mention does not bypass Access": ACCESS,
    "A forbidden, archived or unbound target is reported, and the comment is posted": PREVIEW_REFUSALS,
    "Agents can trigger each other": f"{WORKFLOWS_FILE}::reply_of_mentioned_agent_triggers_requesting_agent",
    "Duplicate triggers between agents coalesce, and the exchange continues": (
        f"{COMMENTS_FILE}::mutual_agent_mentions_coalesce_and_continue"
    ),
    "A quick action can be used on an issue": f"{ACCESS}::trigger_by_quick_action",
    "A chat is private": f"{CHATS_FILE}::chat_is_hidden_from_other_members_runs_and_public_events",
    "A chat has no issue context": f"{CHATS_FILE}::message_triggers_only_chat_agent_without_issue_context",
    "A chat's agent has the permissions of its member": f"{CHATS_FILE}::chat_run_has_its_members_access",
}
ASSIGNMENT_STATEMENTS = {
    "The assignee receives the issue and its own settings": TASK_CONTENTS,
    "The assignee posts its results on the issue": ASSIGNED_WORK,
    "The run's focus is the whole issue": ASSIGNMENT_RUN,
    "Selecting an assignee requires confirmation before it starts": (
        f"{WEB_ASSIGNMENT_FILE}::assigning_agent_starts_run_after_confirmation"
    ),
    "An assignment has no note": f"{ASSIGNMENT_FILE}::invalid_assignee_is_rejected_and_changes_nothing",
    "A squad can be the assignee, and its leader starts first": SQUAD_LEADER,
    "The runtime runs the coding tool locally": ASSIGNED_WORK,
    "A task waits for its own runtime and is sent to no other": ASSIGNMENT_RUN,
    "A run can read the issue and its comments": (
        "integration/runtime/test_mcp_tools::agent_reads_issue_comments_and_attachments"
    ),
    "A run has its skills, MCP servers and project": TASK_CONTENTS,
    "A run can edit files and run commands": ASSIGNED_WORK,
    "A run can comment and set the status": (
        "integration/access/test_contract::run_token_is_authorized_only_for_run_routes"
    ),
    "A run has only the permissions of the requesting member": (
        f"{ACCESS_FILE}::agent_chain_has_the_permissions_of_the_requesting_member"
    ),
    "A task includes the status convention": TASK_CONTENTS,
    "The timeline attributes a run's changes to its agent": (
        f"{ASSIGNMENT_FILE}::agent_change_is_attributed_to_it_and_does_not_trigger_it"
    ),
    "A run's end sets no status": NO_STOP,
    "A leader's task states that delegating is not delivery": SQUAD_LEADER,
    "An assignee can be saved without a run": NO_START,
    "A backlog issue starts nothing until it leaves the backlog": CHANGE_ROUTING,
    "A comment starts the assignee of a backlog issue": (
        f"{ASSIGNMENT_FILE}::comment_starts_the_assignee_of_a_backlog_issue"
    ),
    "Leaving the backlog requires confirmation": f"{WEB_ASSIGNMENT_FILE}::backlog_status_defers_start",
    "An issue can leave the backlog without a run": NO_START,
    "Closing a backlog issue starts nothing": CHANGE_ROUTING,
    "A custom status in the backlog category behaves as the backlog": (
        f"{ASSIGNMENT_FILE}::custom_backlog_status_defers_the_run_until_the_issue_leaves_it"
    ),
    "Assigning a closed issue starts a run": CHANGE_ROUTING,
    "The three levels of Access decide who may assign": f"{ACCESS}::trigger_by_assignment",
    "Admins see agents that they may not run": (
        f"{ACCESS_FILE}::admins_see_all_agents_and_other_members_see_runnable_agents"
    ),
    "The assignee picker disables those agents": (
        f"{WEB_ASSIGNMENT_FILE}::assignee_picker_disables_inaccessible_agent_and_assigns_member_directly"
    ),
    "Reassigning to another agent starts a run": CHANGE_ROUTING,
    "Assigning a member, or unassigning, starts no run": CHANGE_ROUTING,
    "No change of assignee or status stops an executing run": NO_STOP,
    "The log's Stop button stops a run": "e2e/web/test_run_log::run_is_stopped_and_retried",
    "The CLI assigns by name or id, unassigns, and lists ids": CLI_ASSIGNMENT,
    "The CLI's assign, update and status commands accept --no-start": CLI_ASSIGNMENT,
    "Not starting applies to one change only": NO_START,
}


def is_existing_test(reference):
    file_name, test_name, *case_names = reference.split("::")
    source = (TESTS_DIRECTORY / f"{file_name}.py").read_text()
    has_cases = all(f'"{name}":' in source or f"def {name}(" in source for name in case_names)
    return has_cases and bool(re.search(rf"^(async )?def test_{test_name}\(", source, re.MULTILINE))


@pytest.mark.parametrize(
    "statements", [MENTION_STATEMENTS, ASSIGNMENT_STATEMENTS], ids=["mentions", "assignment"]
)
def test_every_statement_names_an_existing_test(statements):
    assert [reference for reference in statements.values() if not is_existing_test(reference)] == []
