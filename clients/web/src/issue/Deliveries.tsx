import { Ban, Check, CheckCheck, CircleX, Clock, Minus, Pause } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { api } from "../api/client";
import { describeReason, getAgentName, replaceUnderscores } from "../api/labels";
import { emitEvent } from "../api/liveEvents";
import type { Delivery, Entry } from "../api/types";
import { ActionButton } from "../ui/ActionButton";
import { getLatestRunId } from "./entries";

const STATE_ICONS: Record<Delivery["state"], ReactNode> = {
  waiting: <Clock />,
  delivered: <Check />,
  read: <CheckCheck />,
  held: <Pause />,
  failed: <CircleX />,
  withdrawn: <Minus />,
  skipped: <Minus />,
  refused: <Ban />,
};

function describeDelivery(delivery: Delivery) {
  const name = getAgentName(delivery);
  const reasonSuffix = delivery.reason ? `: ${describeReason(delivery.reason)}` : "";
  const descriptions: Record<Delivery["state"], string> = {
    waiting: delivery.steer
      ? `Waiting for ${name} to read it${reasonSuffix}`
      : `Waiting for ${name}${reasonSuffix}`,
    delivered: `Delivered to ${name}`,
    read: `Read by ${name}${delivery.step ? ` after step ${delivery.step}` : ""}`,
    held: `Held for ${name}${reasonSuffix}`,
    failed: `Did not reach ${name}${reasonSuffix}`,
    withdrawn: `Withdrawn from ${name}${reasonSuffix}`,
    skipped: `${name} was not started${reasonSuffix}`,
    refused: `${name} won't start${reasonSuffix}`,
  };
  const failureSuffix = delivery.run_failure
    ? `, whose run failed: ${replaceUnderscores(delivery.run_failure)}`
    : "";
  return descriptions[delivery.state] + failureSuffix;
}

function DeliveryActions({ entry, delivery }: { entry: Entry; delivery: Delivery }) {
  const params = { path: { trigger_id: entry.id, agent_id: delivery.agent_id } };
  const basePath = "/v1/triggers/{trigger_id}/deliveries/{agent_id}";
  const renderAction = (label: string, sendRequest: () => Promise<unknown>) => (
    <ActionButton
      className="link"
      action={() => sendRequest().then(() => emitEvent("delivery.updated", entry.issue_id, entry.id))}
    >
      {label}
    </ActionButton>
  );
  const createRetryAction = (choice: "steer" | "after") => () =>
    api.POST(`${basePath}/retry`, { params, body: { choice } });
  if (delivery.state === "held") {
    return (
      <>
        {delivery.reason === "budget" ? (
          <small>It goes on at midnight UTC, or once the budget is raised.</small>
        ) : (
          renderAction("Resume", () => api.POST(`${basePath}/resume`, { params }))
        )}
        {renderAction("Drop", () => api.POST(`${basePath}/drop`, { params }))}
      </>
    );
  }
  if (delivery.run_failure) {
    const params = { path: { run_id: getLatestRunId(delivery) ?? "" } };
    return renderAction("Retry the run", () => api.POST("/v1/runs/{run_id}/retry", { params }));
  }
  return (
    <>
      {delivery.state === "failed" && renderAction("Retry", createRetryAction("steer"))}
      {(delivery.state === "failed" || delivery.reason === "stopped") &&
        renderAction("Send as a new run", createRetryAction("after"))}
    </>
  );
}

/** The delivery state of a comment or change, for each target agent. */
export function Deliveries({ entry }: { entry: Entry }) {
  if (!entry.deliveries.length) return null;
  return (
    <ul className="deliveries" aria-label="Deliveries">
      {entry.deliveries.map((delivery) => {
        const runId = getLatestRunId(delivery);
        const displayState = delivery.run_failure ? "failed" : delivery.state;
        return (
          <li key={delivery.agent_id} className={displayState}>
            {STATE_ICONS[displayState]}
            <span>{describeDelivery(delivery)}</span>
            <DeliveryActions entry={entry} delivery={delivery} />
            {runId && (
              <Link href={`?run=${runId}`} className="link subtle">
                View run
              </Link>
            )}
          </li>
        );
      })}
    </ul>
  );
}
