import { Plus, SearchX, X } from "lucide-react";
import { useCallback, useContext, useState } from "react";
import { Link, useSearch } from "wouter";
import { formatCount } from "../api/labels";
import { affectsRuns, useRefetchOnEvent } from "../api/liveEvents";
import { Header, ShellContext } from "../shell/Header";
import { EmptyState } from "../ui/EmptyState";
import { ErrorMessage } from "../ui/ErrorMessage";
import { VirtualList } from "../ui/VirtualList";
import { Board } from "./Board";
import { Filters, useFilter } from "./Filters";
import { renderIssueRow } from "./IssueRow";
import { Onboarding } from "./Onboarding";
import { AssigneePicker, PriorityPicker, ProjectPicker, StatusPicker } from "./pickers";
import { type Filter, type IssueListControls, useIssues } from "./useIssues";
import { buildAssigneeUpdate, useIssueUpdates } from "./useIssueUpdates";

function IssueList({ filter, controls }: { filter: Filter; controls: IssueListControls }) {
  const { query, issues } = useIssues(filter, 100);
  if (query.isSuccess && !query.isPlaceholderData && !issues.length) {
    return Object.values(filter).some(Boolean) ? (
      <EmptyState icon={<SearchX />} title="No issue matches" />
    ) : (
      <Onboarding />
    );
  }
  const areAllSelected = issues.length > 0 && issues.every((issue) => controls.selected.has(issue.id));
  return (
    <>
      <label className="list-head">
        <input
          type="checkbox"
          aria-label="Select all that are listed"
          checked={areAllSelected}
          onChange={() =>
            controls.onSelect(
              issues.map((issue) => issue.id),
              !areAllSelected,
            )
          }
        />
        {query.isSuccess &&
          (query.hasNextPage
            ? `The newest ${formatCount(issues.length, "issue")}`
            : formatCount(issues.length, "issue"))}
      </label>
      <VirtualList query={query} items={issues}>
        {(issue) => renderIssueRow(issue, controls)}
      </VirtualList>
    </>
  );
}

function BatchBar({ selected, onSelect, onUpdate, errorMessages }: IssueListControls) {
  const ids = [...selected];
  const failures = ids.flatMap((id) => errorMessages[id] ?? []);
  return (
    <section className="batch" aria-label="Selected issues">
      <strong>{ids.length} selected</strong>
      <StatusPicker shortcut="s" onPick={({ id }) => onUpdate(ids, { status: id })} />
      <PriorityPicker shortcut="p" onPick={(priority) => onUpdate(ids, { priority })} />
      <AssigneePicker shortcut="a" onPick={(assignee) => onUpdate(ids, buildAssigneeUpdate(assignee))} />
      <ProjectPicker onPick={(project_id) => onUpdate(ids, { project_id })} />
      <button
        type="button"
        className="icon-button"
        aria-label="Clear the selection"
        data-key="Escape"
        onClick={() => onSelect(ids, false)}
      >
        <X />
      </button>
      <ErrorMessage
        error={failures[0] && `${formatCount(failures.length, "issue")} not changed. ${failures[0]}`}
      />
    </section>
  );
}

export function IssuesPage({ view }: { view: "list" | "board" }) {
  const { openNewIssue } = useContext(ShellContext);
  const search = useSearch();
  const filter = useFilter();
  const { dialog, updateIssues, errorMessages } = useIssueUpdates();
  const [selected, setSelected] = useState<ReadonlySet<string>>(new Set());
  const handleSelect = useCallback((ids: string[], isSelected: boolean) => {
    const idSet = new Set(ids);
    setSelected(
      (previous) =>
        new Set(isSelected ? [...previous, ...ids] : [...previous].filter((id) => !idSet.has(id))),
    );
  }, []);
  const controls = { selected, errorMessages, onSelect: handleSelect, onUpdate: updateIssues };
  useRefetchOnEvent(
    ["issues"],
    (event) => event.type.startsWith("issue.") || event.type === "directory.updated",
  );
  useRefetchOnEvent(["issues"], affectsRuns, true);
  const renderTab = (path: string, label: string, isCurrent: boolean) => (
    <Link href={search ? `${path}?${search}` : path} aria-current={isCurrent ? "page" : undefined}>
      {label}
    </Link>
  );
  return (
    <>
      <Header title="Issues">
        <nav className="segmented-control" aria-label="Layout">
          {renderTab("/issues", "List", view === "list")}
          {renderTab("/board", "Board", view === "board")}
        </nav>
        <span className="grow" />
        <button type="button" className="button" onClick={openNewIssue}>
          <Plus /> New issue
        </button>
      </Header>
      <Filters filter={filter} />
      {view === "list" ? (
        <IssueList filter={filter} controls={controls} />
      ) : (
        <Board filter={filter} controls={controls} />
      )}
      {selected.size > 0 && <BatchBar {...controls} />}
      {dialog}
    </>
  );
}
