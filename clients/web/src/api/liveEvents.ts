import type { QueryKey } from "@tanstack/react-query";
import { EventSource } from "eventsource";
import { useEffect, useLayoutEffect, useRef, useState } from "react";
import { coalesce } from "./coalesce";
import { getSessionHeaders } from "./originKey";
import { queryClient } from "./queryClient";
import type { LiveEvent } from "./types";

const RECONNECT_DELAY_MS = 1000;
const listeners = new Set<(event: LiveEvent) => void>();

/** Notifies all listeners. Local writes call this too, so the UI updates while the stream is disconnected. */
export function emitEvent(type: LiveEvent["type"], issueId: string | null = null, id: string | null = null) {
  for (const listener of listeners) listener({ type, issue_id: issueId, id });
}

export function useLiveEvent(listener: (event: LiveEvent) => void) {
  const listenerRef = useRef(listener);
  listenerRef.current = listener;
  useLayoutEffect(() => {
    const handleEvent = (event: LiveEvent) => listenerRef.current(event);
    listeners.add(handleEvent);
    return () => void listeners.delete(handleEvent);
  }, []);
}

/** Refetches the queries under `queryKey` after each relevant event. See `coalesce` for `withBackoff`. */
export function useRefetchOnEvent(
  queryKey: QueryKey,
  isRelevant: (event: LiveEvent) => boolean,
  withBackoff = false,
) {
  const queryKeyRef = useRef(queryKey);
  queryKeyRef.current = queryKey;
  const [refetchQueries] = useState(() =>
    coalesce(async () => {
      const filters = { queryKey: queryKeyRef.current };
      // An in-flight response may predate the event, so wait for it and then fetch again.
      await queryClient.refetchQueries({ ...filters, fetchStatus: "fetching" }, { cancelRefetch: false });
      await queryClient.invalidateQueries(filters, { cancelRefetch: false });
    }, withBackoff),
  );
  useLiveEvent((event) => {
    if (event.type === "reset" || isRelevant(event)) refetchQueries();
  });
}

/** Whether `event` can change a run's state or wait reason, restricted to `issueId` if given. */
export function affectsRuns(event: LiveEvent, issueId?: string) {
  const isRunEvent = event.type === "run.updated" || event.type === "run.finished";
  return event.type === "runtime.updated" || (isRunEvent && (!issueId || event.issue_id === issueId));
}

/** Keeps the workspace's event stream open, and returns whether it is disconnected. */
export function useEventStream(): boolean {
  const [isDisconnected, setDisconnected] = useState(false);
  useEffect(() => {
    let source: EventSource | undefined;
    let reconnectTimer: number | undefined;
    let lastEventId = "";
    let mayHaveMissedEvents = true;

    function closeStream() {
      source?.close();
      clearTimeout(reconnectTimer);
    }
    function handleMessage(message: MessageEvent<string>) {
      const event: LiveEvent = JSON.parse(message.data);
      lastEventId = message.lastEventId || lastEventId;
      if (event.type !== "ready") return emitEvent(event.type, event.issue_id, event.id);
      // The replay covers neither data loaded before the first connection nor requests that failed offline.
      if (mayHaveMissedEvents) emitEvent("reset");
      mayHaveMissedEvents = false;
      setDisconnected(false);
    }
    function handleError() {
      closeStream();
      mayHaveMissedEvents = true;
      setDisconnected(true);
      // The error event does not give the cause, which may be a revoked session.
      queryClient.invalidateQueries({ queryKey: ["me"] });
      reconnectTimer = window.setTimeout(openStream, RECONNECT_DELAY_MS * (1 + Math.random()));
    }
    function openStream() {
      closeStream();
      // Browsers allow six connections per host, so hidden tabs release theirs.
      if (document.hidden) return;
      // The native EventSource cannot send the origin key header.
      source = new EventSource(
        lastEventId ? `/v1/stream?${new URLSearchParams({ after: lastEventId })}` : "/v1/stream",
        {
          fetch: (url, init) => fetch(url, { ...init, headers: { ...init.headers, ...getSessionHeaders() } }),
        },
      );
      source.onmessage = handleMessage;
      source.onerror = handleError;
    }

    const unmountController = new AbortController();
    document.addEventListener("visibilitychange", openStream, unmountController);
    window.addEventListener("online", openStream, unmountController);
    window.addEventListener("offline", handleError, unmountController);
    openStream();
    return () => {
      unmountController.abort();
      closeStream();
    };
  }, []);
  return isDisconnected;
}
