import { useQuery } from "@tanstack/react-query";
import { RotateCw, Square, X } from "lucide-react";
import { Link, useLocation } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { affectsRuns, emitEvent, useRefetchOnEvent } from "../api/liveEvents";
import type { Run } from "../api/types";
import { ActionButton } from "../ui/ActionButton";
import { AgentAvatar } from "../ui/Avatar";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Time } from "../ui/Time";
import { Approvals } from "./Approvals";
import { RunState } from "./RunBadge";
import { StepList } from "./StepList";
import { formatUsage } from "./usage";

/** A Stop button for an unfinished run, or Retry for a failed or cancelled one. */
export function RunControl({ run, onRetried }: { run: Run; onRetried?: (newRun: Run) => void }) {
  const params = { path: { run_id: run.id } };
  const emitRunUpdated = () => emitEvent("run.updated", run.issue_id, run.id);
  async function retryRun() {
    const newRun = await unwrapResponse(api.POST("/v1/runs/{run_id}/retry", { params }));
    emitRunUpdated();
    onRetried?.(newRun);
  }
  if (run.state === "completed" || run.retried_as) return null;
  return run.finished_at ? (
    <ActionButton key="retry" action={retryRun}>
      <RotateCw /> Retry
    </ActionButton>
  ) : (
    <ActionButton
      key="stop"
      action={() => api.POST("/v1/runs/{run_id}/stop", { params }).then(emitRunUpdated)}
    >
      <Square /> Stop
    </ActionButton>
  );
}

function RunSummary({ run }: { run: Run }) {
  const [, navigate] = useLocation();
  return (
    <div className="log-summary">
      <div className="flex-row wrap">
        <AgentAvatar agentId={run.agent_id} />
        <strong>{run.agent_name}</strong>
        <RunState run={run} />
        <span className="grow" />
        <RunControl run={run} onRetried={(newRun) => navigate(`?run=${newRun.id}`, { replace: true })} />
        {run.retried_as && <Link href={`?run=${run.retried_as}`}>See the retry</Link>}
      </div>
      <small>
        <Time timestamp={run.created_at} />
        {run.attempt > 1 && ` · attempt ${run.attempt}`} · {formatUsage(run.usage)}
      </small>
      {run.message && <pre className="run-message">{run.message}</pre>}
    </div>
  );
}

type Props = { runId: string; issueId: string; onClose: () => void };

export function RunLog({ runId, issueId, onClose }: Props) {
  const queryKey = ["run", runId];
  const { data: run, error } = useQuery({
    queryKey,
    queryFn: () => unwrapResponse(api.GET("/v1/runs/{run_id}", { params: { path: { run_id: runId } } })),
  });
  useRefetchOnEvent(queryKey, (event) => affectsRuns(event, issueId));
  return (
    <section className="log" aria-label="Execution log">
      <div className="log-head">
        <h2>Execution log</h2>
        <button
          type="button"
          className="icon-button"
          aria-label="Close the log"
          data-key="Escape"
          onClick={onClose}
        >
          <X />
        </button>
      </div>
      <ErrorMessage error={error} />
      {run && <RunSummary run={run} />}
      <StepList runId={runId} issueId={issueId} />
      {run && <Approvals run={run} />}
    </section>
  );
}
