import { Hand } from "lucide-react";
import { api } from "../api/client";
import { useMe } from "../api/directory";
import { emitEvent } from "../api/liveEvents";
import type { Run, Schemas } from "../api/types";
import { ActionButton } from "../ui/ActionButton";

type Decision = Schemas["ApprovalDecision"]["decision"];

const DECISION_LABELS: [Decision, string][] = [
  ["once", "Allow once"],
  ["always", "Always allow"],
  ["deny", "Deny"],
];

/** The run's pending tool approval requests. */
export function Approvals({ run }: { run: Run }) {
  const me = useMe();
  async function submitDecision(approvalId: string, decision: Decision) {
    const params = { path: { run_id: run.id, approval_id: approvalId } };
    await api.POST("/v1/runs/{run_id}/approvals/{approval_id}", { params, body: { decision } });
    emitEvent("run.updated", run.issue_id, run.id);
  }
  const pendingApprovals = run.needs_approval ? run.approvals.filter((approval) => !approval.decision) : [];
  return pendingApprovals.map((approval) => (
    <section key={approval.id} className="approval" aria-label={`Approval for ${approval.tool}`}>
      <strong className="flex-row">
        <Hand /> {run.agent_name} asks to use {approval.tool}
      </strong>
      <pre>{approval.detail}</pre>
      {run.approver?.id === me.id ? (
        <div className="flex-row wrap">
          {DECISION_LABELS.map(([decision, label]) => (
            <ActionButton
              key={decision}
              className={decision === "once" ? "button primary" : "button"}
              action={() => submitDecision(approval.id, decision)}
            >
              {label}
            </ActionButton>
          ))}
        </div>
      ) : (
        <small>Waiting for {run.approver?.name}, whose computer it is.</small>
      )}
    </section>
  ));
}
