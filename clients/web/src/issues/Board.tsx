import { type DragEvent, useState } from "react";
import { useStatuses } from "../api/directory";
import { formatStatusName } from "../api/labels";
import type { Status } from "../api/types";
import { ErrorMessage } from "../ui/ErrorMessage";
import { VirtualList } from "../ui/VirtualList";
import { ISSUE_DRAG_TYPE, renderIssueRow } from "./IssueRow";
import { StatusIcon } from "./icons";
import { type Filter, type IssueListControls, useIssues } from "./useIssues";

type Props = { filter: Filter; controls: IssueListControls };

function Column({ status, filter, controls }: Props & { status: Status }) {
  const { query, issues } = useIssues({ ...filter, status: status.id }, 50);
  const [isDragOver, setDragOver] = useState(false);
  function handleDragOver(event: DragEvent) {
    if (!event.dataTransfer.types.includes(ISSUE_DRAG_TYPE)) return;
    event.preventDefault();
    setDragOver(true);
  }
  function handleDrop(event: DragEvent) {
    event.preventDefault();
    setDragOver(false);
    const id = event.dataTransfer.getData(ISSUE_DRAG_TYPE);
    controls.onUpdate(controls.selected.has(id) ? [...controls.selected] : [id], { status: status.id });
  }
  return (
    <section
      className={`column ${isDragOver ? "drag-over" : ""}`}
      aria-label={formatStatusName(status.name)}
      onDragOver={handleDragOver}
      onDragLeave={() => setDragOver(false)}
      onDrop={handleDrop}
    >
      <h2>
        <StatusIcon category={status.category} />
        <span className="truncate">{formatStatusName(status.name)}</span>
        <small>{query.isSuccess && `${issues.length}${query.hasNextPage ? "+" : ""}`}</small>
      </h2>
      <VirtualList query={query} items={issues}>
        {(issue) => renderIssueRow(issue, controls, true)}
      </VirtualList>
    </section>
  );
}

export function Board({ filter, controls }: Props) {
  const statuses = useStatuses();
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a horizontally scrollable region must be focusable.
    <div className="board" tabIndex={0}>
      <ErrorMessage error={statuses.error} />
      {statuses.data
        ?.filter((status) => !filter.status || filter.status === status.id)
        .map((status) => (
          <Column key={status.id} status={status} filter={filter} controls={controls} />
        ))}
    </div>
  );
}
