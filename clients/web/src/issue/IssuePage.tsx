import { useQuery } from "@tanstack/react-query";
import { ChevronRight, Play, SearchX, Trash2 } from "lucide-react";
import { useCallback, useRef, useState } from "react";
import { Link, useLocation, useSearchParams } from "wouter";
import { api, hasStatus, unwrapResponse } from "../api/client";
import { affectsRuns, emitEvent, useRefetchOnEvent } from "../api/liveEvents";
import type { Comment, Issue } from "../api/types";
import { AssigneePicker, PriorityPicker, ProjectPicker, StatusPicker } from "../issues/pickers";
import { buildAssigneeUpdate, useIssueUpdates } from "../issues/useIssueUpdates";
import { RunBadges } from "../runs/RunBadge";
import { RunLog } from "../runs/RunLog";
import { Header } from "../shell/Header";
import { ActionButton, ConfirmButton } from "../ui/ActionButton";
import { EmptyState } from "../ui/EmptyState";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Composer, type ComposerHandle } from "./Composer";
import { IssueDetails } from "./IssueDetails";
import { IssueRuns } from "./IssueRuns";
import { Timeline } from "./Timeline";

function Properties({ issue }: { issue: Issue }) {
  const { updateIssues, errorMessages, dialog } = useIssueUpdates();
  const ids = [issue.id];
  async function startAssignee() {
    const change = await unwrapResponse(
      api.POST("/v1/issues/{issue}/start", { params: { path: { issue: issue.id } } }),
    );
    emitEvent("change.created", issue.id, change.id);
  }
  return (
    <section className="properties" aria-label="Properties">
      <h2>Properties</h2>
      <StatusPicker
        shortcut="s"
        value={{ name: issue.status, category: issue.category }}
        onPick={({ id }) => updateIssues(ids, { status: id })}
      />
      <PriorityPicker
        shortcut="p"
        value={issue.priority}
        onPick={(priority) => updateIssues(ids, { priority })}
      />
      <AssigneePicker
        shortcut="a"
        value={issue.assignee}
        onPick={(assignee) => updateIssues(ids, buildAssigneeUpdate(assignee))}
      />
      <ProjectPicker value={issue.project_id} onPick={(project_id) => updateIssues(ids, { project_id })} />
      {issue.assignee && issue.assignee.type !== "member" && (
        <ActionButton className="chip" action={startAssignee}>
          <Play /> Start now
        </ActionButton>
      )}
      <ErrorMessage error={errorMessages[issue.id]} />
      {dialog}
    </section>
  );
}

function IssueHeader({ issue }: { issue: Issue }) {
  const [, navigate] = useLocation();
  async function deleteIssue() {
    await api.DELETE("/v1/issues/{issue}", { params: { path: { issue: issue.id } } });
    navigate("/issues");
  }
  const breadcrumbs = (
    <span className="breadcrumbs">
      <Link href="/issues">Issues</Link> <ChevronRight /> <strong>{issue.key}</strong>
    </span>
  );
  return (
    <Header title={`${issue.key} ${issue.title}`} heading={breadcrumbs}>
      <span className="grow" />
      <RunBadges runs={issue.active_runs} />
      <ConfirmButton
        className="icon-button"
        label="Delete the issue"
        title={`Delete ${issue.key}?`}
        description="Its comments and its runs' logs go with it, and its unfinished runs are cancelled."
        confirmLabel="Delete"
        action={deleteIssue}
      >
        <Trash2 />
      </ConfirmButton>
    </Header>
  );
}

function IssueView({ issue }: { issue: Issue }) {
  const [params] = useSearchParams();
  const [path, navigate] = useLocation();
  const runId = params.get("run");
  const [postedId, setPostedId] = useState<string | null>(null);
  const composerRef = useRef<ComposerHandle>(null);
  const handleReply = useCallback((comment: Comment) => composerRef.current?.replyTo(comment), []);
  return (
    <>
      <IssueHeader issue={issue} />
      <div className={`issue-page ${runId ? "with-log" : ""}`}>
        <aside className="issue-side" aria-label="About the issue">
          <Properties issue={issue} />
          <IssueRuns issueId={issue.id} />
        </aside>
        <div className="issue-main">
          <Timeline
            issueId={issue.id}
            linkedId={params.get("comment")}
            postedId={postedId}
            onReply={handleReply}
          >
            <IssueDetails issue={issue} />
          </Timeline>
          <Composer issueId={issue.id} handleRef={composerRef} onPosted={setPostedId} />
        </div>
        {runId && (
          <RunLog
            key={runId}
            runId={runId}
            issueId={issue.id}
            onClose={() => navigate(path, { replace: true })}
          />
        )}
      </div>
    </>
  );
}

/** `name` is the issue's key or id from the URL. */
export function IssuePage({ name }: { name: string }) {
  const queryKey = ["issue", name];
  const { data: issue, error } = useQuery({
    queryKey,
    queryFn: () => unwrapResponse(api.GET("/v1/issues/{issue}", { params: { path: { issue: name } } })),
  });
  useRefetchOnEvent(queryKey, (event) => {
    const changed = event.type.startsWith("issue.") && (!issue || event.issue_id === issue.id);
    return changed || event.type === "directory.updated" || affectsRuns(event, issue?.id);
  });
  if (issue && !hasStatus(error, 404)) return <IssueView issue={issue} />;
  return (
    <>
      <Header title={name} />
      {error && (
        <EmptyState icon={<SearchX />} title="This issue cannot be shown">
          <ErrorMessage error={error} />
          <Link href="/issues">Go to the issues</Link>
        </EmptyState>
      )}
    </>
  );
}
