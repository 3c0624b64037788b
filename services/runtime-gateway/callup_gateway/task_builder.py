"""Builds a `task` frame from the scheduler's `TaskDispatch`, the issue and the agent's settings."""

from callup_chassis.auth.agent_secrets import AgentSecrets
from callup_chassis.serialization import encode_json
from callup_contracts import limits
from callup_contracts.directory import Directory, Project, Runtime, Squad
from callup_contracts.frames import Finished, Task, TaskAgent, TaskIssue, TaskProject, TaskSquad
from callup_contracts.issues import IssueRecord
from callup_contracts.mentions import build_mention_link
from callup_contracts.messaging.tasks import TaskDispatch

STATUS_CONVENTION = (
    "Set the issue to `in_progress` when you start on what the issue itself asks, and keep it there while "
    "that work goes on past this run. Set `in_review` when you deliver it. For advice or discussion, leave "
    "the status as it is."
)
_LEADER_DUTY = (
    "You lead this squad. Hand a part of the work to a member by mentioning them in a comment; their answer "
    "will wake you. Handing out work is not delivery: "
)
_ASSIGNED_SQUAD_DUTY = "keep the issue `in_progress`, and set `in_review` only once the whole goal is met."
_UNASSIGNED_SQUAD_DUTY = (
    "`in_review` comes only once the whole goal is met, and here that is the assignee's call."
)
_MAX_UNTRUNCATED_DESCRIPTION_LENGTH = 16 * limits.KIB


def build_failure_report(run_id: str, error: Exception) -> Finished:
    message = (
        f"Callup could not build this run's task ({type(error).__name__}). "
        f"The runtime gateway's log has the details, under run_id {run_id}."
    )
    return Finished(run_id=run_id, outcome="failed", reason="task_build_failed", message=message)


def build_missing_secrets_report(run_id: str, names: list[str]) -> Finished:
    message = (
        "The run did not start, because the agent's secrets were lost with their encryption key. "
        f"Its owner must set or remove: {', '.join(names)}"
    )
    return Finished(run_id=run_id, outcome="failed", reason="missing_secrets", message=message)


def build_task_frame(
    dispatch: TaskDispatch, directory: Directory, issue: IssueRecord, token: str, secrets: AgentSecrets
) -> bytes:
    """Return the task as JSON, truncated to fit a frame. The runtime fetches the rest from the API."""
    task = _build_task(dispatch, directory, issue, token, secrets)
    while len(frame := encode_json(task)) > limits.MAX_FRAME_BYTES:
        if len(task.issue.description) > _MAX_UNTRUNCATED_DESCRIPTION_LENGTH:
            description = task.issue.description[: len(task.issue.description) // 2]
            task = task.model_copy(
                update={
                    "issue": task.issue.model_copy(
                        update={"description": description, "description_cut": True}
                    )
                }
            )
        elif task.comments:
            comment_count = len(task.comments) // 2
            comment_fields = {
                "comments": task.comments[:comment_count],
                "more_comments": _build_comment_cursor(dispatch, comment_count),
            }
            task = task.model_copy(update=comment_fields)
        else:
            break
    return frame


def _build_task(
    dispatch: TaskDispatch, directory: Directory, issue: IssueRecord, token: str, secrets: AgentSecrets
) -> Task:
    agent = directory.agents[dispatch.agent_id]
    tool = directory.get_agent_tool(agent) if agent.tool else None
    project = directory.projects.get(issue.project_id or "")
    squad = directory.squads.get(dispatch.squad_id or "")
    is_assignment = any(trigger.kind == "assignment" for trigger in dispatch.triggers)
    return Task(
        run_id=dispatch.run_id,
        agent_id=agent.id,
        token=token,
        trace_id=dispatch.trace_id,
        attempt=dispatch.attempt,
        agent=TaskAgent(
            name=agent.name,
            tool=tool.name if tool else agent.tool,
            model=agent.model,
            instructions=agent.instructions,
            skills=agent.skills,
            mcp_servers=secrets.mcp_servers,
            environment=secrets.environment,
            allowed_tools=agent.allowed_tools,
        ),
        issue=TaskIssue(
            id=issue.id,
            key=issue.format_key(directory),
            title=issue.title,
            description=issue.description,
            status=issue.get_status_name(directory),
            category=issue.category,
            priority=issue.priority,
        ),
        project=_build_project(project, directory.runtimes.get(agent.runtime_id or "")) if project else None,
        focus="chat" if issue.chat else "issue" if is_assignment else "comments",
        comments=dispatch.comments,
        more_comments=_build_comment_cursor(dispatch, len(dispatch.comments)),
        triggers=dispatch.triggers,
        squad=_build_squad(squad, directory, issue) if squad and squad.leader_id == agent.id else None,
        status_convention="" if issue.chat else STATUS_CONVENTION,
    )


def _build_project(project: Project, runtime: Runtime | None) -> TaskProject:
    return TaskProject(
        name=project.name,
        description=project.description,
        repository=project.repository,
        repository_set_by_runtime_owner=runtime is not None and project.repository_set_by == runtime.owner_id,
    )


def _build_comment_cursor(dispatch: TaskDispatch, inlined_count: int) -> str | None:
    return str(dispatch.orders[inlined_count] - 1) if inlined_count < len(dispatch.orders) else None


def _build_squad(squad: Squad, directory: Directory, issue: IssueRecord) -> TaskSquad:
    owns_status = issue.assignee is not None and issue.assignee.id == squad.id
    active_members = [
        member
        for member in squad.members
        if member.id in directory.members
        or (member.id in directory.agents and not directory.agents[member.id].archived)
    ]
    return TaskSquad(
        name=squad.name,
        instructions=squad.instructions,
        roster=[
            build_mention_link(member.type, member.id, directory.get_name(member.id))
            for member in active_members
            if member.id != squad.leader_id
        ],
        owns_status=owns_status,
        duty=_LEADER_DUTY + (_ASSIGNED_SQUAD_DUTY if owns_status else _UNASSIGNED_SQUAD_DUTY),
    )
