import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import type { Comment, Delivery, LiveEvent } from "../api/types";
import {
  EntryStore,
  FIRST_PAGE_SIZE,
  MAX_SINGLE_FETCHES,
  PAGE_SIZE,
  RETRY_DELAY_MS,
  type TimelineState,
} from "./entries";

const ISSUE_ID = "issue";

const buildRange = (first: number, last: number) =>
  Array.from({ length: last - first + 1 }, (_, index) => first + index);

/** Completes pending synchronizations, but does not reach RETRY_DELAY_MS. */
const flushSync = () => vi.advanceTimersByTimeAsync(RETRY_DELAY_MS / 10);

/** An EntryStore over an in-memory timeline, in which the comment with number N has the id "N". */
function createTimeline(commentCount: number) {
  const comments = new Map<string, Comment>();
  function putComment(number: number, fields: Partial<Comment> = {}) {
    const id = String(number);
    const defaults = { type: "comment", id, number, issue_id: ISSUE_ID, thread_id: id, body: "original" };
    comments.set(id, { ...defaults, deliveries: [], ...fields } as Comment);
  }
  for (const number of buildRange(1, commentCount)) putComment(number);

  const source = {
    fetchPage: vi.fn(async (cursor: string | null, limit: number) => {
      const remaining = [...comments.values()]
        .filter(({ issue_id, number }) => issue_id === ISSUE_ID && (!cursor || number < Number(cursor)))
        .sort((a, b) => b.number - a.number);
      const items = remaining.slice(0, limit);
      return { items, next: remaining.length > limit ? String(items.at(-1)?.number) : null };
    }),
    fetchEntry: vi.fn(async (id: string) => comments.get(id) ?? null),
  };
  let state: TimelineState = { entries: [], isComplete: true, isLoaded: false };
  const store = new EntryStore(ISSUE_ID, source, (nextState) => {
    state = nextState;
  });
  return {
    comments,
    source,
    store,
    putComment,
    getState: () => state,
    getNumbers: () => state.entries.map(({ number }) => number).sort((a, b) => a - b),
    getBody: (number: number) => (state.entries.find((entry) => entry.number === number) as Comment).body,
    getFetchedIds: () => source.fetchEntry.mock.calls.map(([id]) => id),
    emitEvent: (type: LiveEvent["type"], id: number | string | null = null, issueId = ISSUE_ID) =>
      store.handleEvent({ type, issue_id: issueId, id: id === null ? null : String(id) }),
    async loadFirstPage() {
      store.scheduleSync();
      await flushSync();
      source.fetchPage.mockClear();
      source.fetchEntry.mockClear();
    },
  };
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

describe("pagination", () => {
  test("loads only the newest page at first", async () => {
    const timeline = createTimeline(FIRST_PAGE_SIZE + 1);
    await timeline.loadFirstPage();
    expect(timeline.getNumbers()).toEqual(buildRange(2, FIRST_PAGE_SIZE + 1));
    expect(timeline.getState()).toMatchObject({ isLoaded: true, isComplete: false });
  });

  test("loadEarlier adds one page per call until the timeline is complete", async () => {
    const total = FIRST_PAGE_SIZE + PAGE_SIZE + 1;
    const timeline = createTimeline(total);
    await timeline.loadFirstPage();
    for (const oldest of [2, 1, 1]) {
      timeline.store.loadEarlier();
      await flushSync();
      expect(timeline.getNumbers()).toEqual(buildRange(oldest, total));
      expect(timeline.getState().isComplete).toBe(oldest === 1);
    }
    expect(timeline.source.fetchPage).toHaveBeenCalledTimes(2);
  });

  test("loads the root of a thread that starts before the first page", async () => {
    const timeline = createTimeline(FIRST_PAGE_SIZE + 10);
    timeline.putComment(20, { thread_id: "3" });
    await timeline.loadFirstPage();
    expect(timeline.getNumbers()).toEqual([3, ...buildRange(11, FIRST_PAGE_SIZE + 10)]);
  });

  test("loadEntry adds an old entry, but not one of another issue", async () => {
    const timeline = createTimeline(FIRST_PAGE_SIZE + 10);
    timeline.putComment(2, { issue_id: "other" });
    await timeline.loadFirstPage();
    timeline.store.loadEntry("1");
    timeline.store.loadEntry("2");
    await flushSync();
    expect(timeline.getNumbers()).toEqual([1, ...buildRange(11, FIRST_PAGE_SIZE + 10)]);
  });
});

describe("live events", () => {
  test("fetches only the entry that an event names", async () => {
    const timeline = createTimeline(3);
    await timeline.loadFirstPage();
    timeline.putComment(2, { body: "edited" });
    timeline.emitEvent("comment.updated", 2);
    await flushSync();
    expect(timeline.getBody(2)).toBe("edited");
    expect(timeline.getFetchedIds()).toEqual(["2"]);
    expect(timeline.source.fetchPage).not.toHaveBeenCalled();
  });

  test("ignores events of other issues", async () => {
    const timeline = createTimeline(3);
    await timeline.loadFirstPage();
    timeline.emitEvent("comment.created", 4, "other");
    timeline.emitEvent("comment.deleted", 4, "other");
    await flushSync();
    expect(timeline.source.fetchEntry).not.toHaveBeenCalled();
    expect(timeline.source.fetchPage).not.toHaveBeenCalled();
  });

  test("removes an entry that no longer exists", async () => {
    const timeline = createTimeline(3);
    await timeline.loadFirstPage();
    timeline.comments.delete("2");
    timeline.emitEvent("delivery.updated", 2);
    await flushSync();
    expect(timeline.getNumbers()).toEqual([1, 3]);
  });

  test("fetches a burst of entries by page, and a stale thread root by id", async () => {
    const total = FIRST_PAGE_SIZE + 10;
    const burst = buildRange(total + 1, total + FIRST_PAGE_SIZE + MAX_SINGLE_FETCHES);
    const timeline = createTimeline(total);
    timeline.putComment(total, { thread_id: "1" });
    await timeline.loadFirstPage();
    for (const number of burst) {
      timeline.putComment(number);
      timeline.emitEvent("comment.created", number);
    }
    timeline.putComment(1, { body: "edited" });
    timeline.emitEvent("comment.updated", 1);
    await flushSync();
    expect(timeline.getNumbers()).toEqual([1, ...buildRange(11, total), ...burst]);
    expect(timeline.getBody(1)).toBe("edited");
    expect(timeline.getFetchedIds()).toEqual([String(total + 1), "1"]);
  });

  test.each(["reset", "comment.deleted"] as const)("%s reloads all cached entries", async (type) => {
    const total = FIRST_PAGE_SIZE + 10;
    const timeline = createTimeline(total);
    await timeline.loadFirstPage();
    timeline.store.loadEntry("1");
    await flushSync();
    timeline.putComment(1, { body: "edited" });
    timeline.comments.delete("11");
    timeline.putComment(total + 1);
    timeline.emitEvent(type, 11);
    await flushSync();
    expect(timeline.getNumbers()).toEqual([1, ...buildRange(12, total + 1)]);
    expect(timeline.getBody(1)).toBe("edited");
  });

  test.each([
    ["run.updated", "run", ["1", "3"]],
    ["run.finished", "run", ["1", "2", "3"]],
    ["run.finished", "other run", ["1"]],
    ["runtime.updated", "runtime", ["1"]],
    ["run.steps", "run", []],
  ] as const)("%s of %s refetches the entries %j", async (type, id, expectedIds) => {
    const deliveries = [
      { state: "waiting" },
      { state: "delivered", run_id: "run" },
      { state: "delivered", run_id: "failed run", retry_run_id: "run", run_failure: "tool_error" },
    ] as Delivery[];
    const timeline = createTimeline(4);
    for (const [index, delivery] of deliveries.entries()) {
      timeline.putComment(index + 1, { deliveries: [delivery] });
    }
    await timeline.loadFirstPage();
    timeline.emitEvent(type, id);
    await flushSync();
    expect(timeline.getFetchedIds().sort()).toEqual(expectedIds);
  });

  test("a slow response does not overwrite a later edit", async () => {
    const timeline = createTimeline(1);
    await timeline.loadFirstPage();
    const original = timeline.comments.get("1") as Comment;
    const slowResponse = Promise.withResolvers<Comment>();
    timeline.source.fetchEntry.mockReturnValueOnce(slowResponse.promise);
    timeline.emitEvent("comment.updated", 1);
    timeline.putComment(1, { body: "edited" });
    timeline.emitEvent("comment.updated", 1);
    await flushSync();
    slowResponse.resolve(original);
    await vi.runAllTimersAsync();
    expect(timeline.getBody(1)).toBe("edited");
  });
});

describe("errors", () => {
  test("keeps the cached entries, reports the error, and reloads after the retry delay", async () => {
    const timeline = createTimeline(1);
    await timeline.loadFirstPage();
    const error = new Error("unavailable");
    timeline.source.fetchEntry.mockRejectedValueOnce(error);
    timeline.putComment(2);
    timeline.emitEvent("comment.created", 2);
    await flushSync();
    expect(timeline.getState().error).toBe(error);
    expect(timeline.getNumbers()).toEqual([1]);

    await vi.advanceTimersByTimeAsync(RETRY_DELAY_MS);
    expect(timeline.getState().error).toBeUndefined();
    expect(timeline.getNumbers()).toEqual([1, 2]);
  });

  test("does not retry after close", async () => {
    const timeline = createTimeline(1);
    timeline.source.fetchPage.mockRejectedValueOnce(new Error("unavailable"));
    await timeline.loadFirstPage();
    timeline.store.close();
    await vi.runAllTimersAsync();
    expect(timeline.source.fetchPage).not.toHaveBeenCalled();
    expect(timeline.getState().isLoaded).toBe(false);
  });
});
