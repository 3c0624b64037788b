import { useQuery } from "@tanstack/react-query";
import { CornerDownRight } from "lucide-react";
import { memo, useEffect, useRef, useState } from "react";
import { VList, type VListHandle } from "virtua";
import { api, unwrapResponse } from "../api/client";
import type { Step } from "../api/types";
import { Markdown } from "../text/Markdown";
import { ErrorMessage } from "../ui/ErrorMessage";
import { getStepKey } from "./stepOrder";
import { useSteps } from "./useSteps";

const COLLAPSED_LINE_COUNT = 6;
const COLLAPSED_LENGTH = 600;
const BOTTOM_THRESHOLD_PX = 40;
const PREFETCH_DISTANCE_PX = 800;

function SteerMarker({ comment_id }: { comment_id: string }) {
  const { data } = useQuery({
    queryKey: ["comment", comment_id],
    queryFn: () => unwrapResponse(api.GET("/v1/comments/{comment_id}", { params: { path: { comment_id } } })),
  });
  return (
    <>
      <strong className="flex-row">
        <CornerDownRight /> Read {data ? `${data.author.name}'s` : "a"} message here
      </strong>
      {data && <Markdown text={data.body} />}
    </>
  );
}

function CollapsibleOutput({ text }: { text: string }) {
  const [isExpanded, setExpanded] = useState(false);
  const collapsedText = text.slice(0, COLLAPSED_LENGTH).split("\n", COLLAPSED_LINE_COUNT).join("\n");
  return (
    <>
      <pre>{isExpanded ? text : collapsedText}</pre>
      {collapsedText.length < text.trimEnd().length && (
        <button type="button" className="link" onClick={() => setExpanded(!isExpanded)}>
          {isExpanded ? "Show less" : "Show all"}
        </button>
      )}
    </>
  );
}

const StepRow = memo(({ step }: { step: Step }) => {
  const text = step.text ?? "";
  const isMessage = step.kind === "message";
  return (
    <div className={`step ${step.kind}`}>
      <span className="step-index">{step.kind !== "steer_read" && step.index}</span>
      <div>
        {step.kind === "tool_call" && <strong className="tool">{step.tool}</strong>}
        {step.comment_id ? (
          <SteerMarker comment_id={step.comment_id} />
        ) : isMessage ? (
          <Markdown text={text} />
        ) : (
          <CollapsibleOutput text={text} />
        )}
      </div>
    </div>
  );
});

/** A run's steps. The list stays scrolled to the bottom until the user scrolls up. */
export function StepList({ runId, issueId }: { runId: string; issueId: string }) {
  const { lines, isLoaded, isPrepended, error, loadEarlier } = useSteps(runId, issueId);
  const listRef = useRef<VListHandle>(null);
  const isPinnedRef = useRef(true);
  const lastOffsetRef = useRef(0);
  useEffect(() => {
    if (isPinnedRef.current && lines.length)
      listRef.current?.scrollToIndex(lines.length - 1, { align: "end" });
    // Joining continued steps can reduce a page to too few rows to scroll.
    if (lines.length < 50) loadEarlier();
  }, [lines, loadEarlier]);
  function handleScroll(offset: number) {
    const list = listRef.current;
    if (!list) return;
    const isAtBottom = list.scrollSize - offset - list.viewportSize < BOTTOM_THRESHOLD_PX;
    isPinnedRef.current = isAtBottom || (isPinnedRef.current && offset >= lastOffsetRef.current);
    if (offset < lastOffsetRef.current && offset < PREFETCH_DISTANCE_PX) loadEarlier();
    lastOffsetRef.current = offset;
  }
  return (
    <>
      <ErrorMessage error={error} />
      {isLoaded && !lines.length && <p className="no-steps muted">No steps have been reported.</p>}
      <VList
        ref={listRef}
        className="virtual-list steps"
        role="log"
        aria-label="Steps"
        tabIndex={0}
        data={lines}
        shift={isPrepended}
        onScroll={handleScroll}
      >
        {(step) => <StepRow key={getStepKey(step)} step={step} />}
      </VList>
    </>
  );
}
