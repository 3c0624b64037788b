import { useQuery } from "@tanstack/react-query";
import { ChevronRight, Trash2 } from "lucide-react";
import { Link, useLocation, useSearchParams } from "wouter";
import { api, hasStatus, unwrapResponse } from "../api/client";
import { useRefetchOnEvent } from "../api/liveEvents";
import { RunLog } from "../runs/RunLog";
import { Header } from "../shell/Header";
import { ConfirmButton } from "../ui/ActionButton";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Conversation } from "./Conversation";

export function ChatPage({ id }: { id: string }) {
  const [path, navigate] = useLocation();
  const runId = useSearchParams()[0].get("run");
  const params = { path: { chat_id: id } };
  const { data, error } = useQuery({
    queryKey: ["chat", id],
    queryFn: () => unwrapResponse(api.GET("/v1/chats/{chat_id}", { params })),
  });
  useRefetchOnEvent(["chat", id], (event) => event.type === "issue.deleted" && event.issue_id === id);
  const chat = hasStatus(error, 404) ? undefined : data;
  const breadcrumbs = (
    <span className="breadcrumbs grow">
      <Link href="/chats">Chats</Link> <ChevronRight /> <h1 className="truncate">{chat?.title}</h1>
    </span>
  );
  return (
    <>
      <Header title={chat?.title ?? "Chat"} heading={breadcrumbs}>
        <ConfirmButton
          className="icon-button"
          label="Delete the chat"
          title="Delete this chat?"
          description="Its messages go with it, and a reply in progress is stopped."
          confirmLabel="Delete"
          action={() => api.DELETE("/v1/chats/{chat_id}", { params }).then(() => navigate("/chats"))}
        >
          <Trash2 />
        </ConfirmButton>
      </Header>
      {chat ? (
        <div className={`issue-page ${runId ? "with-log" : ""}`}>
          <Conversation chat={chat} />
          {runId && (
            <RunLog
              key={runId}
              runId={runId}
              issueId={id}
              onClose={() => navigate(path, { replace: true })}
            />
          )}
        </div>
      ) : (
        <ErrorMessage error={error} />
      )}
    </>
  );
}
