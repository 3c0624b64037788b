import { ChevronsUp } from "lucide-react";
import { type ReactNode, useEffect, useLayoutEffect, useMemo, useRef, useState } from "react";
import { Virtualizer, type VirtualizerHandle } from "virtua";
import type { Comment, Entry } from "../api/types";
import { ErrorMessage } from "../ui/ErrorMessage";
import { useStickToBottom } from "../ui/useStickToBottom";
import { ChangeEntry } from "./ChangeEntry";
import { CommentCard } from "./CommentCard";
import { useEntries } from "./useEntries";

const getThreadId = (entry: Entry) => (entry.type === "comment" ? entry.thread_id : entry.id);

/** Sorts by `number`, then groups each thread's replies after its root comment. */
function sortByThread(entries: Entry[]) {
  return [
    ...Map.groupBy(
      entries.toSorted((a, b) => a.number - b.number),
      getThreadId,
    ).values(),
  ].flat();
}

type Props = {
  issueId: string;
  /** The ids of the comment in the URL and of the one just posted. Both are scrolled into view. */
  linkedId: string | null;
  postedId: string | null;
  onReply: (comment: Comment) => void;
  /** Content above the timeline, in the same scroll container. */
  children: ReactNode;
};

export function Timeline({ issueId, linkedId, postedId, onReply, children }: Props) {
  const { entries, isComplete, isLoaded, error, loadEarlier } = useEntries(issueId, linkedId);
  const rows = useMemo(() => sortByThread(entries), [entries]);
  const scrollRef = useRef<HTMLDivElement>(null);
  const headerRef = useRef<HTMLDivElement>(null);
  const listRef = useRef<VirtualizerHandle>(null);
  const [headerHeight, setHeaderHeight] = useState(0);
  const scrollTargetRef = useRef<string | null>(null);
  const initialRowCountRef = useRef<number>(null);
  if (isLoaded) initialRowCountRef.current ??= rows.length;
  useStickToBottom(scrollRef, isLoaded && rows.length !== initialRowCountRef.current);

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setHeaderHeight(headerRef.current?.offsetHeight ?? 0));
    observer.observe(headerRef.current as Element);
    return () => observer.disconnect();
  }, []);
  useEffect(() => {
    scrollTargetRef.current = linkedId;
  }, [linkedId]);
  useEffect(() => {
    if (postedId) scrollTargetRef.current = postedId;
  }, [postedId]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new scroll target may already be in `rows`.
  useEffect(() => {
    const index = rows.findIndex((entry) => entry.id === scrollTargetRef.current);
    if (index < 0) return;
    scrollTargetRef.current = null;
    listRef.current?.scrollToIndex(index, { align: "center" });
  }, [rows, linkedId, postedId]);

  function renderRow(entry: Entry, index: number) {
    if (entry.type === "change") return <ChangeEntry key={entry.id} change={entry} />;
    const nextEntry = rows[index + 1];
    const isLastInThread = !nextEntry || getThreadId(nextEntry) !== entry.thread_id;
    return (
      <CommentCard
        key={entry.id}
        comment={entry}
        isLastInThread={isLastInThread}
        isLinked={entry.id === linkedId}
        onReply={onReply}
      />
    );
  }
  return (
    <div ref={scrollRef} className="issue-scroll">
      <div ref={headerRef} className="content-column issue-top">
        {children}
        <h2 className="activity">Activity</h2>
        <ErrorMessage error={error} />
        {!isComplete && (
          <button type="button" className="button earlier" onClick={loadEarlier}>
            <ChevronsUp /> Show earlier activity
          </button>
        )}
      </div>
      <section className="content-column timeline" aria-label="Timeline" aria-busy={!isLoaded}>
        <Virtualizer
          ref={listRef}
          scrollRef={scrollRef}
          startMargin={headerHeight}
          data={rows}
          bufferSize={600}
        >
          {renderRow}
        </Virtualizer>
      </section>
    </div>
  );
}
