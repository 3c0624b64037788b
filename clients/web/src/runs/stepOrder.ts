import type { Step } from "../api/types";

export const getStepKey = (step: Step) => `${step.index} ${step.comment_id}`;

// A `steer_read` marker is sent separately from the steps, so it can arrive out of order.
const getSortKey = (step: Step) => step.index + (step.comment_id ? 0.5 : 0);

export function mergeSteps(first: Step[], second: Step[]) {
  const stepsByKey = new Map([...first, ...second].map((step) => [getStepKey(step), step]));
  return [...stepsByKey.values()].sort((a, b) => getSortKey(a) - getSortKey(b));
}

/** Whether `steps` ends with a marker whose step has not arrived. The cursor must not advance past it. */
export const endsWithEarlyMarker = (steps: Step[]) =>
  (steps.at(-1)?.index ?? 0) > (steps.findLast((step) => !step.comment_id)?.index ?? 0);

/** Joins each step that has `continues` set to the previous step of the same kind. */
export function joinContinuedSteps(steps: Step[]) {
  const lines: Step[] = [];
  for (const step of steps) {
    const previous = lines.at(-1);
    if (step.continues && previous?.kind === step.kind)
      lines[lines.length - 1] = { ...previous, text: `${previous.text}${step.text}` };
    else lines.push(step);
  }
  return lines;
}
