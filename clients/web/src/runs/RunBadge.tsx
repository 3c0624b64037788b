import { CircleCheck, CircleSlash, CircleX, Clock, Hand } from "lucide-react";
import { Link } from "wouter";
import { describeReason, replaceUnderscores } from "../api/labels";
import type { Run } from "../api/types";
import { formatDateTime } from "../ui/Time";

const STATE_ICONS = {
  working: <span className="pulse" />,
  waiting: <Clock />,
  approval_needed: <Hand />,
  completed: <CircleCheck />,
  failed: <CircleX />,
  cancelled: <CircleSlash />,
};

/** Returns the display state of `run`, which is also a CSS class, and its label. */
export function describeRunState(run: Run): { displayState: keyof typeof STATE_ICONS; label: string } {
  const reasonSuffix = run.reason ? `: ${replaceUnderscores(run.reason)}` : "";
  if (run.state === "completed") return { displayState: "completed", label: "Completed" };
  if (run.state === "failed") return { displayState: "failed", label: `Failed${reasonSuffix}` };
  if (run.state === "cancelled")
    return {
      displayState: "cancelled",
      label: run.reason === "stopped" ? "Stopped" : `Cancelled${reasonSuffix}`,
    };
  if (run.wait_reason === "retry_at" && run.retry_at)
    return { displayState: "waiting", label: `Tries again ${formatDateTime(run.retry_at)}` };
  if (run.wait_reason)
    return { displayState: "waiting", label: `Waiting: ${describeReason(run.wait_reason)}` };
  if (run.needs_approval) return { displayState: "approval_needed", label: "Needs approval" };
  if (run.state === "queued") return { displayState: "waiting", label: "Waiting" };
  return { displayState: "working", label: run.state === "running" ? "Working" : "Starting" };
}

export function RunState({ run }: { run: Run }) {
  const { displayState, label } = describeRunState(run);
  return (
    <span className={`run-state ${displayState}`} title={label}>
      {STATE_ICONS[displayState]}
      <span className="truncate">{label}</span>
    </span>
  );
}

export const getRunLogUrl = (run: Run) => `/issues/${run.issue_key}?run=${run.id}`;

const MAX_BADGES = 2;

/** Badges for an issue's active runs. */
export function RunBadges({ runs }: { runs: Run[] }) {
  if (!runs.length) return null;
  return (
    <span className="run-badges">
      {runs.slice(0, MAX_BADGES).map((run) => (
        <Link key={run.id} href={getRunLogUrl(run)} className="run-badge" draggable={false}>
          <strong className="truncate">{run.agent_name}</strong>
          <RunState run={run} />
        </Link>
      ))}
      {runs.length > MAX_BADGES && <small>+{runs.length - MAX_BADGES}</small>}
    </span>
  );
}
