import { useEffect, useMemo, useState } from "react";
import { api, hasStatus, unwrapResponse } from "../api/client";
import { useLiveEvent } from "../api/liveEvents";
import { type EntrySource, EntryStore, type TimelineState } from "./entries";

function createApiSource(issueId: string): EntrySource {
  return {
    fetchPage(cursor, limit) {
      const params = { path: { issue: issueId }, query: { order: "newest" as const, cursor, limit } };
      return unwrapResponse(api.GET("/v1/issues/{issue}/timeline", { params }));
    },
    async fetchEntry(id) {
      const params = { path: { trigger_id: id } };
      try {
        return await unwrapResponse(api.GET("/v1/triggers/{trigger_id}", { params }));
      } catch (error) {
        if (hasStatus(error, 404)) return null;
        throw error;
      }
    },
  };
}

/** An issue's timeline, updated live. The comment `linkedId` is loaded even if it is on an earlier page. */
export function useEntries(issueId: string, linkedId: string | null) {
  const [state, setState] = useState<TimelineState>({ entries: [], isComplete: true, isLoaded: false });
  const store = useMemo(() => new EntryStore(issueId, createApiSource(issueId), setState), [issueId]);
  useLiveEvent((event) => store.handleEvent(event));
  useEffect(() => {
    store.scheduleSync();
    return () => store.close();
  }, [store]);
  useEffect(() => {
    if (linkedId) store.loadEntry(linkedId);
  }, [store, linkedId]);
  return { ...state, loadEarlier: () => store.loadEarlier() };
}
