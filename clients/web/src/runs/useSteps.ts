import { useEffect, useMemo, useState } from "react";
import { api, unwrapResponse } from "../api/client";
import { coalesce } from "../api/coalesce";
import { useLiveEvent } from "../api/liveEvents";
import type { Step } from "../api/types";
import { endsWithEarlyMarker, joinContinuedSteps, mergeSteps } from "./stepOrder";

type StepLogState = {
  steps: Step[];
  /** The cursors for steps before and after `steps`. */
  earlierCursor?: string | null;
  lastCursor?: string | null;
  /** Whether the latest update prepended steps, so the list must keep its scroll position. */
  isPrepended?: boolean;
  isLoaded?: boolean;
  error?: Error;
};

const PAGE_SIZE = 200;

function createStepLoader(runId: string, onChange: (state: StepLogState) => void) {
  let state: StepLogState = { steps: [] };
  const fetchPage = (order: "oldest" | "newest", cursor?: string | null) =>
    unwrapResponse(
      api.GET("/v1/runs/{run_id}/steps", {
        params: { path: { run_id: runId }, query: { order, cursor, limit: PAGE_SIZE } },
      }),
    );
  function updateState(changes: Partial<StepLogState>) {
    state = { ...state, error: undefined, isPrepended: false, ...changes };
    onChange(state);
  }
  const handleError = (error: Error) => updateState({ error });
  let shouldReloadMarkers = false;
  async function fetchNewerSteps() {
    if (!state.lastCursor) {
      const { items, next, last } = await fetchPage("newest");
      const steps = items.reverse();
      return updateState({
        steps,
        earlierCursor: next,
        lastCursor: endsWithEarlyMarker(steps) ? null : last,
        isLoaded: true,
      });
    }
    const { items, next, last } = await fetchPage("oldest", state.lastCursor);
    const steps = mergeSteps(state.steps, items);
    updateState({ steps, lastCursor: next || !endsWithEarlyMarker(steps) ? last : state.lastCursor });
    if (next) return fetchNewerSteps();
    if (!shouldReloadMarkers) return;
    shouldReloadMarkers = false;
    const markers = (await fetchPage("newest")).items.filter((step) => step.comment_id);
    updateState({ steps: mergeSteps(state.steps, markers.reverse()) });
  }
  async function fetchEarlierSteps() {
    if (!state.earlierCursor) return;
    const { items, next } = await fetchPage("newest", state.earlierCursor);
    updateState({ steps: mergeSteps(items.reverse(), state.steps), earlierCursor: next, isPrepended: true });
  }
  const scheduleFetchNewer = coalesce(() => fetchNewerSteps().catch(handleError));
  function loadNewer(includeMarkers = false) {
    shouldReloadMarkers ||= includeMarkers;
    scheduleFetchNewer();
  }
  return { loadNewer, loadEarlier: coalesce(() => fetchEarlierSteps().catch(handleError)) };
}

/** The newest steps of a run, updated live. `loadEarlier` fetches the previous page. */
export function useSteps(runId: string, issueId: string) {
  const [state, setState] = useState<StepLogState>({ steps: [] });
  const { loadNewer, loadEarlier } = useMemo(() => createStepLoader(runId, setState), [runId]);
  useEffect(() => void loadNewer(), [loadNewer]);
  useLiveEvent((event) => {
    const mayHaveNewMarkers =
      event.type === "reset" || (event.type === "delivery.updated" && event.issue_id === issueId);
    if (mayHaveNewMarkers || event.id === runId) loadNewer(mayHaveNewMarkers);
  });
  return { ...state, lines: useMemo(() => joinContinuedSteps(state.steps), [state.steps]), loadEarlier };
}
