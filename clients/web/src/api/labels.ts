import constants from "../generated/constants.json";
import type { Delivery, DeliveryChoice, Priority, Target } from "./types";

/** The server's description of `reason`, as a lowercase clause. */
export const describeReason = (reason: NonNullable<Delivery["reason"]>): string => constants.reasons[reason];

export function toSentenceCase(text: string) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export const replaceUnderscores = (identifier: string) => identifier.replaceAll("_", " ");

/** A built-in status has its category as its name, such as `in_review`. */
export const formatStatusName = (name: string) =>
  constants.categories.includes(name) ? toSentenceCase(replaceUnderscores(name)) : name;

export const formatCount = (count: number, noun: string) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const PRIORITY_LABELS: Record<Priority, string> = {
  none: "No priority",
  urgent: "Urgent",
  high: "High",
  medium: "Medium",
  low: "Low",
};

export const CHOICE_LABELS: Record<DeliveryChoice, { label: string; hint: string }> = {
  steer: { label: "Add to current run", hint: "It reads this after its current step and carries on." },
  after: { label: "Start after this run", hint: "The run goes on undisturbed, and the next one takes this." },
  restart: { label: "Stop and start over", hint: "Ends the run now and begins again with this message." },
  skip: { label: "Won't start this time", hint: "The comment is posted, and this agent is left out." },
};

export const SOURCE_LABELS: Record<Target["source"], string> = {
  mention: "Mentioned",
  squad_leader: "Squad leader",
  reply: "Replied to",
  thread: "In this thread",
  assignee: "Assignee",
  chat: "Chat",
  retry: "Retry",
};

/** `agent_name` is null if the current member may not see the agent. */
export const getAgentName = (record: { agent_name: string | null }) => record.agent_name ?? "An agent";

/** Describes what sending the previewed trigger would do for `target`. */
export function describeTargetOutcome(target: Target) {
  if (!target.will_start)
    return target.reason ? `Won't start: ${describeReason(target.reason)}` : "Won't start";
  if (target.runtime_offline) return `Will wait: ${describeReason("runtime_offline")}`;
  if (target.waiting_run_id) return "Joins its waiting run";
  return target.running_run_id ? "Starts after its current run" : "Will start";
}
