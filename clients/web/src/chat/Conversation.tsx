import { ChevronsUp, CornerDownRight } from "lucide-react";
import { memo, useEffect, useMemo, useRef } from "react";
import { Virtualizer } from "virtua";
import { api } from "../api/client";
import { emitEvent } from "../api/liveEvents";
import type { Comment, Entry, Schemas } from "../api/types";
import { Attachments } from "../issue/Attachments";
import { Composer } from "../issue/Composer";
import { Deliveries } from "../issue/Deliveries";
import { useEntries } from "../issue/useEntries";
import { Markdown } from "../text/Markdown";
import { ActionButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { ErrorMessage } from "../ui/ErrorMessage";
import { formatDateTime } from "../ui/Time";
import { useStickToBottom } from "../ui/useStickToBottom";
import { PendingReply, useReplyRun } from "./PendingReply";

/** Sorts each reply directly after its parent message, before any messages that were queued in between. */
function sortMessages(entries: Entry[]) {
  const numberById = new Map(entries.map(({ id, number }) => [id, number]));
  const getSortKey = (message: Comment) => numberById.get(message.parent_id ?? "") ?? message.number;
  return entries
    .filter((entry) => entry.type === "comment")
    .sort((a, b) => getSortKey(a) - getSortKey(b) || a.number - b.number);
}

const Message = memo(({ message, isQueued }: { message: Comment; isQueued?: boolean }) => {
  const params = { path: { chat_id: message.issue_id, message_id: message.id } };
  const steerRun = () =>
    api
      .POST("/v1/chats/{chat_id}/messages/{message_id}/steer", { params })
      .then(() => emitEvent("run.updated", message.issue_id));
  const problemDeliveries = message.deliveries.filter(
    ({ state }) => state !== "delivered" && state !== "waiting",
  );
  return (
    <article
      className={`chat-message ${message.author.type}`}
      aria-label={`Message by ${message.author.name}`}
    >
      {message.author.type === "agent" && <Avatar entity={message.author} />}
      <div title={formatDateTime(message.created_at)}>
        <Markdown text={message.body} />
        <Attachments files={message.attachments} />
        <Deliveries entry={{ ...message, deliveries: problemDeliveries }} />
        {isQueued && (
          <div className="flex-row wrap reply-state">
            <small>Queued</small>
            <ActionButton action={steerRun}>
              <CornerDownRight /> Steer
            </ActionButton>
          </div>
        )}
      </div>
    </article>
  );
});

export function Conversation({ chat }: { chat: Schemas["Chat"] }) {
  const { entries, isComplete, error, loadEarlier } = useEntries(chat.id, null);
  const run = useReplyRun(chat.id);
  const scrollRef = useRef<HTMLDivElement>(null);
  useStickToBottom(scrollRef, true);
  const messages = useMemo(() => sortMessages(entries), [entries]);
  const isQueued = (message: Comment) =>
    !!run?.started_at &&
    !run.finished_at &&
    message.deliveries.some(({ state, run_id }) => state === "waiting" && run_id !== run.id);
  const history = messages.filter((message) => !isQueued(message));
  const isAnswered = run?.state === "completed" && messages.some((message) => message.run_id === run.id);
  const firstIdRef = useRef<string>(undefined);
  const isPrepended = firstIdRef.current !== undefined && firstIdRef.current !== history[0]?.id;
  useEffect(() => {
    firstIdRef.current = history[0]?.id;
  });
  return (
    <div className="issue-main">
      <div ref={scrollRef} className="issue-scroll">
        <section className="content-column conversation" aria-label="Conversation">
          <div className="conversation-start">
            {isComplete ? (
              <small>Callup shows this chat to nobody else, admins included.</small>
            ) : (
              <button type="button" className="button" onClick={loadEarlier}>
                <ChevronsUp /> Show earlier messages
              </button>
            )}
          </div>
          <Virtualizer
            scrollRef={scrollRef}
            startMargin={64}
            data={history}
            shift={isPrepended}
            bufferSize={600}
          >
            {(message) => <Message key={message.id} message={message} />}
          </Virtualizer>
          {run && !isAnswered && <PendingReply key={run.id} run={run} />}
          {messages.filter(isQueued).map((message) => (
            <Message key={message.id} message={message} isQueued />
          ))}
          <ErrorMessage error={error} />
        </section>
      </div>
      <Composer
        issueId={chat.id}
        chatAgentName={chat.agent_name}
        onPosted={() => scrollRef.current?.scrollTo(0, scrollRef.current.scrollHeight)}
      />
    </div>
  );
}
