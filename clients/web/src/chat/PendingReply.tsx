import { useQuery } from "@tanstack/react-query";
import { Link } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { affectsRuns, useRefetchOnEvent } from "../api/liveEvents";
import type { Run } from "../api/types";
import { Approvals } from "../runs/Approvals";
import { RunState } from "../runs/RunBadge";
import { RunControl } from "../runs/RunLog";
import { useSteps } from "../runs/useSteps";
import { Markdown } from "../text/Markdown";
import { AgentAvatar } from "../ui/Avatar";
import { ErrorMessage } from "../ui/ErrorMessage";

/** Returns the oldest unfinished run, else the newest run. A chat has at most two unfinished runs. */
export function useReplyRun(issueId: string) {
  const queryKey = ["reply", issueId];
  const params = { path: { issue: issueId }, query: { order: "newest" as const, limit: 2 } };
  const { data } = useQuery({
    queryKey,
    queryFn: () => unwrapResponse(api.GET("/v1/issues/{issue}/runs", { params })),
  });
  useRefetchOnEvent(queryKey, (event) => affectsRuns(event, issueId));
  return data?.items.findLast((run) => !run.finished_at) ?? data?.items[0];
}

/** The streamed output of a run that is in progress or did not complete. */
export function PendingReply({ run }: { run: Run }) {
  const { lines, error } = useSteps(run.id, run.issue_id);
  const messageSteps = lines.filter((step) => step.kind === "message");
  const activeTool = !run.finished_at && lines.at(-1)?.tool;
  return (
    <article className="chat-message agent" aria-label="Reply in progress">
      <AgentAvatar agentId={run.agent_id} />
      <div>
        {messageSteps.map((step) => (
          <Markdown key={step.index} text={step.text ?? ""} />
        ))}
        <ErrorMessage error={error ?? run.message} />
        <div className="flex-row wrap reply-state">
          <RunState run={run} />
          {activeTool && <small>Using {activeTool}</small>}
          <Link href={`?run=${run.id}`} className="link subtle">
            View run
          </Link>
          <RunControl run={run} />
        </div>
        <Approvals run={run} />
      </div>
    </article>
  );
}
