import type { DeliveryChoice, Target } from "../api/types";

/** By agent id: the member's delivery choice, and the run that was active at that time. Stored in drafts. */
export type DeliveryChoices = Record<string, { choice: DeliveryChoice; runId: string | null } | undefined>;

/** Returns the choice for `target`. All choices but "skip" expire when the agent's active run changes. */
export function getEffectiveChoice(target: Target, chosen: DeliveryChoices) {
  const selection = chosen[target.agent_id];
  if (selection?.choice === "skip") return selection.choice;
  return selection?.runId === target.running_run_id && target.options.includes(selection.choice)
    ? selection.choice
    : undefined;
}

/** Builds the `delivery` and `seen_runs` fields of a comment request. */
export function buildChoiceFields(chosen: DeliveryChoices, targets: Target[] = []) {
  const delivery: Record<string, DeliveryChoice> = {};
  const seenRuns: Record<string, string> = {};
  for (const [agentId, selection] of Object.entries(chosen))
    if (selection?.choice === "skip") delivery[agentId] = "skip";
  for (const target of targets) {
    const choice = getEffectiveChoice(target, chosen);
    if (choice) delivery[target.agent_id] = choice;
    if (target.running_run_id) seenRuns[target.agent_id] = target.running_run_id;
  }
  return { delivery, seen_runs: seenRuns };
}
