import { memo } from "react";
import { Link } from "wouter";
import { useProjects } from "../api/directory";
import type { IssueSummary } from "../api/types";
import { RunBadges } from "../runs/RunBadge";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Time } from "../ui/Time";
import { AssigneePicker, PriorityPicker, StatusPicker } from "./pickers";
import type { IssueListControls } from "./useIssues";
import { buildAssigneeUpdate } from "./useIssueUpdates";

export const ISSUE_DRAG_TYPE = "application/x-callup-issue";

type Props = Pick<IssueListControls, "onSelect" | "onUpdate"> & {
  issue: IssueSummary;
  selected: boolean;
  errorMessage?: string;
  /** Use the board's card layout. */
  isCard?: boolean;
};

export const IssueRow = memo(({ issue, selected, errorMessage, onSelect, onUpdate, isCard }: Props) => {
  const project = useProjects().data?.find(({ id }) => id === issue.project_id);
  const ids = [issue.id];
  return (
    <article
      className={`issue ${isCard ? "card" : "row"} ${selected ? "selected" : ""}`}
      aria-label={issue.key}
      data-row
      draggable={isCard}
      onDragStart={(event) => event.dataTransfer.setData(ISSUE_DRAG_TYPE, issue.id)}
    >
      <input
        type="checkbox"
        aria-label={`Select ${issue.key}`}
        data-key="x"
        checked={selected}
        onChange={() => onSelect(ids, !selected)}
      />
      <PriorityPicker
        iconOnly
        className="icon-button priority"
        shortcut="p"
        value={issue.priority}
        onPick={(priority) => onUpdate(ids, { priority })}
      />
      <span className="key">{issue.key}</span>
      <StatusPicker
        iconOnly
        className="icon-button status"
        shortcut="s"
        value={{ name: issue.status, category: issue.category }}
        onPick={({ id }) => onUpdate(ids, { status: id })}
      />
      <Link href={`/issues/${issue.key}`} className="row-link" draggable={false}>
        {issue.title}
      </Link>
      <RunBadges runs={issue.active_runs} />
      {project && <span className="tag project truncate">{project.name}</span>}
      <Time timestamp={issue.updated_at} />
      <AssigneePicker
        iconOnly
        className="icon-button assignee"
        shortcut="a"
        value={issue.assignee}
        onPick={(assignee) => onUpdate(ids, buildAssigneeUpdate(assignee))}
      />
      <ErrorMessage error={errorMessage} />
    </article>
  );
});

export function renderIssueRow(
  issue: IssueSummary,
  { selected, errorMessages, onSelect, onUpdate }: IssueListControls,
  isCard = false,
) {
  return (
    <IssueRow
      key={issue.id}
      issue={issue}
      onSelect={onSelect}
      onUpdate={onUpdate}
      isCard={isCard}
      selected={selected.has(issue.id)}
      errorMessage={errorMessages[issue.id]}
    />
  );
}
