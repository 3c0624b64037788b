import { useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { CheckCheck, Inbox as InboxIcon, Mail, MailOpen } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { emitEvent } from "../api/liveEvents";
import { cursorPagination } from "../api/queryClient";
import type { Schemas } from "../api/types";
import { Header } from "../shell/Header";
import { ActionButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { EmptyState } from "../ui/EmptyState";
import { Time } from "../ui/Time";
import { VirtualList } from "../ui/VirtualList";

type InboxItem = Schemas["InboxItem"];

const KIND_LABELS: Record<InboxItem["kind"], string> = {
  mentioned: "mentioned you",
  assigned: "assigned it to you",
  answered: "answered",
  in_review: "moved it to review",
  failed: "could not finish its run",
  held: "is held until someone resumes it",
  refused: "was not started",
  approval: "needs your approval",
};

/** Returns the unread count as badge text, such as "3" or "99+", or "" for none. */
export function useUnreadBadge() {
  const { data } = useQuery({
    queryKey: ["inbox", "count"],
    queryFn: () => unwrapResponse(api.GET("/v1/inbox", { params: { query: { unread: true, limit: 99 } } })),
  });
  return data?.items.length ? `${data.items.length}${data.next ? "+" : ""}` : "";
}

async function markItems(body: Schemas["InboxMark"]) {
  await api.POST("/v1/inbox/mark", { body });
  emitEvent("inbox.updated");
}

function getItemUrl(item: InboxItem) {
  const path = item.issue_key === "chat" ? `/chats/${item.issue_id}` : `/issues/${item.issue_key}`;
  if (item.run_id && (item.kind === "failed" || item.kind === "approval"))
    return `${path}?run=${item.run_id}`;
  return item.comment_id ? `${path}?comment=${item.comment_id}` : path;
}

function InboxRow({ item }: { item: InboxItem }) {
  return (
    <div className={`row inbox-row ${item.read ? "" : "unread"}`} data-row>
      <Avatar entity={item.author} />
      <Link href={getItemUrl(item)} className="row-link" onClick={() => markItems({ ids: [item.id] })}>
        <span className="truncate">
          <span className="key">{item.issue_key}</span> {item.issue_title}
        </span>
        <small className="truncate">
          {item.author.name} {KIND_LABELS[item.kind]}
        </small>
      </Link>
      <Time timestamp={item.created_at} />
      <ActionButton
        className="icon-button"
        label={item.read ? "Mark as unread" : "Mark as read"}
        action={() => markItems({ ids: [item.id], read: !item.read })}
      >
        {item.read ? <Mail /> : <MailOpen />}
      </ActionButton>
    </div>
  );
}

export function InboxPage() {
  const [isUnreadOnly, setUnreadOnly] = useState(false);
  const query = useInfiniteQuery({
    ...cursorPagination,
    queryKey: ["inbox", "items", isUnreadOnly],
    queryFn: ({ pageParam: cursor }) =>
      unwrapResponse(
        api.GET("/v1/inbox", { params: { query: { cursor, unread: isUnreadOnly || undefined } } }),
      ),
  });
  const items = query.data?.pages.flatMap((path) => path.items) ?? [];
  return (
    <>
      <Header title="Inbox">
        <button
          type="button"
          className="chip"
          aria-pressed={isUnreadOnly}
          onClick={() => setUnreadOnly(!isUnreadOnly)}
        >
          Unread
        </button>
        <span className="grow" />
        <ActionButton action={() => markItems({})}>
          <CheckCheck /> Mark all as read
        </ActionButton>
      </Header>
      {query.isSuccess && !items.length ? (
        <EmptyState icon={<InboxIcon />} title="You are all caught up">
          <p>Mentions land here, and so does news of the runs that you ask for.</p>
        </EmptyState>
      ) : (
        <VirtualList query={query} items={items}>
          {(item) => <InboxRow key={item.id} item={item} />}
        </VirtualList>
      )}
    </>
  );
}
