import { coalesce } from "../api/coalesce";
import { affectsRuns } from "../api/liveEvents";
import type { Delivery, Entry, LiveEvent, Page } from "../api/types";

export const FIRST_PAGE_SIZE = 60;
export const PAGE_SIZE = 500;
/** With more stale entries than this, fetching pages is cheaper than one request per entry. */
export const MAX_SINGLE_FETCHES = 12;
export const RETRY_DELAY_MS = 3000;

/** Returns the id of the run that received `delivery`, or of that run's latest retry. */
export const getLatestRunId = (delivery: Delivery) => delivery.retry_run_id ?? delivery.run_id;

export type TimelineState = { entries: Entry[]; isComplete: boolean; isLoaded: boolean; error?: Error };

export type EntrySource = {
  /** Fetches a page of the issue's timeline, newest first. */
  fetchPage(cursor: string | null, limit: number): Promise<Page<Entry>>;
  /** Fetches an entry of any issue, or resolves to null if it does not exist. */
  fetchEntry(id: string): Promise<Entry | null>;
};

type PendingWork = { staleIds: Set<string>; shouldReload: boolean; shouldLoadEarlier: boolean };

/**
 * Caches the newest entries of an issue's timeline, and keeps them current from live events.
 * Synchronizations never overlap, so an older response cannot overwrite a newer one.
 */
export class EntryStore {
  private entries = new Map<string, Entry>();
  /** All entries from this `number` up are cached. Older ones are cached only as thread roots or by id. */
  private contiguousFrom = Infinity;
  private earlierCursor: string | null = null;
  private pending: PendingWork = { staleIds: new Set(), shouldReload: true, shouldLoadEarlier: false };
  private isLoaded = false;
  private isClosed = false;

  constructor(
    private readonly issueId: string,
    private readonly source: EntrySource,
    private readonly onChange: (state: TimelineState) => void,
  ) {}

  readonly scheduleSync = coalesce(async () => {
    const work = this.pending;
    this.pending = { staleIds: new Set(), shouldReload: false, shouldLoadEarlier: false };
    let error: Error | undefined;
    try {
      await this.syncEntries(work);
      this.isLoaded = true;
    } catch (cause) {
      error = cause as Error;
      this.pending.shouldReload = true;
      setTimeout(() => {
        if (!this.isClosed) this.scheduleSync();
      }, RETRY_DELAY_MS);
    }
    this.onChange({
      entries: [...this.entries.values()],
      isComplete: !this.earlierCursor,
      isLoaded: this.isLoaded,
      error,
    });
  });

  loadEntry(id: string) {
    this.pending.staleIds.add(id);
    this.scheduleSync();
  }

  loadEarlier() {
    this.pending.shouldLoadEarlier = true;
    this.scheduleSync();
  }

  /** Stops retrying after errors. */
  close() {
    this.isClosed = true;
  }

  handleEvent(event: LiveEvent) {
    const isThisIssue = event.issue_id === this.issueId;
    if (event.type === "reset" || (isThisIssue && event.type === "comment.deleted")) {
      this.pending.shouldReload = true;
    } else if (isThisIssue && event.id && /^(comment|change|delivery)\./.test(event.type)) {
      this.pending.staleIds.add(event.id);
    } else if (affectsRuns(event, this.issueId)) {
      // A delivery includes its run's wait reason or failure reason.
      const isAffected = (delivery: Delivery) =>
        delivery.state === "waiting" ||
        (getLatestRunId(delivery) === event.id && (event.type === "run.finished" || delivery.run_failure));
      for (const { id, deliveries } of this.entries.values()) {
        if (deliveries.some(isAffected)) this.pending.staleIds.add(id);
      }
    }
    if (this.pending.shouldReload || this.pending.staleIds.size) this.scheduleSync();
  }

  private async syncEntries({ staleIds, shouldReload, shouldLoadEarlier }: PendingWork) {
    if (shouldReload) await this.reloadEntries(staleIds);
    else if (staleIds.size > MAX_SINGLE_FETCHES) await this.refreshFromPages(staleIds);
    else await this.fetchEntries([...staleIds], this.entries);
    if (shouldLoadEarlier && this.earlierCursor) await this.fetchEarlierPage(PAGE_SIZE);
    const missingRootIds = [...this.entries.values()]
      .flatMap((entry) => (entry.type === "comment" ? entry.thread_id : []))
      .filter((id) => !this.entries.has(id));
    await this.fetchEntries(missingRootIds, this.entries);
  }

  private async reloadEntries(staleIds: Set<string>) {
    if (!this.isLoaded) {
      await this.fetchEarlierPage(FIRST_PAGE_SIZE);
      return this.fetchEntries([...staleIds], this.entries);
    }
    const reloaded = new Map<string, Entry>();
    for await (const entry of this.iterateContiguousEntries()) reloaded.set(entry.id, entry);
    const olderIds = [...this.entries.values()]
      .filter((entry) => entry.number < this.contiguousFrom)
      .map((entry) => entry.id);
    const remainingIds = [...staleIds].filter((id) => !reloaded.has(id)).slice(0, MAX_SINGLE_FETCHES);
    await this.fetchEntries([...olderIds, ...remainingIds], reloaded);
    this.entries = reloaded;
  }

  /** Fetches pages until all `staleIds` are refreshed, and cached entries outside those pages by id. */
  private async refreshFromPages(staleIds: Set<string>) {
    for await (const entry of this.iterateContiguousEntries()) {
      if (staleIds.delete(entry.id)) this.entries.set(entry.id, entry);
      if (!staleIds.size) return;
    }
    const olderIds = [...staleIds].filter((id) => this.entries.has(id));
    await this.fetchEntries(olderIds, this.entries);
  }

  /** Yields the server's entries from the newest down to `contiguousFrom`. */
  private async *iterateContiguousEntries() {
    let page = await this.source.fetchPage(null, FIRST_PAGE_SIZE);
    while (true) {
      yield* page.items.filter((entry) => entry.number >= this.contiguousFrom);
      if (!page.next || (page.items.at(-1)?.number ?? 0) <= this.contiguousFrom) return;
      page = await this.source.fetchPage(page.next, PAGE_SIZE);
    }
  }

  private async fetchEarlierPage(limit: number) {
    const { items, next } = await this.source.fetchPage(this.earlierCursor, limit);
    for (const entry of items) this.entries.set(entry.id, entry);
    this.earlierCursor = next;
    this.contiguousFrom = next ? (items.at(-1)?.number ?? 0) : 0;
  }

  /** Stores the entries with `ids` in `target`, and deletes those that no longer exist. */
  private async fetchEntries(ids: string[], target: Map<string, Entry>) {
    const refreshEntry = async (id: string) => {
      const entry = await this.source.fetchEntry(id);
      if (!entry) target.delete(id);
      else if (entry.issue_id === this.issueId) target.set(entry.id, entry);
    };
    await Promise.all([...new Set(ids)].map(refreshEntry));
  }
}
