import { useInfiniteQuery, useMutation } from "@tanstack/react-query";
import { MessageCircle, Plus } from "lucide-react";
import { Link, useLocation } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { useAgents } from "../api/directory";
import { affectsRuns, useRefetchOnEvent } from "../api/liveEvents";
import { cursorPagination } from "../api/queryClient";
import { RunState } from "../runs/RunBadge";
import { Header } from "../shell/Header";
import { AgentAvatar } from "../ui/Avatar";
import { EmptyState } from "../ui/EmptyState";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Picker } from "../ui/Picker";
import { Time } from "../ui/Time";
import { VirtualList } from "../ui/VirtualList";

function NewChatPicker() {
  const [, navigate] = useLocation();
  const createChat = useMutation({
    mutationFn: (agent_id: string) => unwrapResponse(api.POST("/v1/chats", { body: { agent_id } })),
    onSuccess: (chat) => navigate(`/chats/${chat.id}`),
  });
  const options = (useAgents().data ?? []).map(({ id, name, can_run }) => ({
    id,
    label: name,
    icon: <AgentAvatar agentId={id} />,
    disabled: !can_run,
    note: can_run ? undefined : "You may not run it",
    onSelect: () => createChat.mutate(id),
  }));
  return (
    <>
      <ErrorMessage error={createChat.error} />
      <Picker label="New chat" className="button" options={options}>
        <Plus /> New chat
      </Picker>
    </>
  );
}

export function ChatListPage() {
  const query = useInfiniteQuery({
    ...cursorPagination,
    queryKey: ["chats"],
    queryFn: ({ pageParam: cursor }) =>
      unwrapResponse(api.GET("/v1/chats", { params: { query: { cursor } } })),
  });
  useRefetchOnEvent(["chats"], (event) => event.type.startsWith("issue.") || affectsRuns(event));
  const chats = query.data?.pages.flatMap((page) => page.items) ?? [];
  return (
    <>
      <Header title="Chats">
        <span className="grow" />
        <NewChatPicker />
      </Header>
      {query.isSuccess && !chats.length ? (
        <EmptyState icon={<MessageCircle />} title="Talk with an agent">
          <p>A chat needs no issue, and nobody else can see it, admins included.</p>
        </EmptyState>
      ) : (
        <VirtualList query={query} items={chats}>
          {(chat) => (
            <div key={chat.id} className="row run-row" data-row>
              <AgentAvatar agentId={chat.agent_id} />
              <Link href={`/chats/${chat.id}`} className="row-link">
                {chat.title} {chat.opening && <small>· {chat.opening}</small>}
              </Link>
              {chat.active_runs[0] && <RunState run={chat.active_runs[0]} />}
              <Time timestamp={chat.created_at} />
            </div>
          )}
        </VirtualList>
      )}
    </>
  );
}
