import { useInfiniteQuery } from "@tanstack/react-query";
import { Activity } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { affectsRuns, useRefetchOnEvent } from "../api/liveEvents";
import { cursorPagination } from "../api/queryClient";
import { Header } from "../shell/Header";
import { AgentAvatar } from "../ui/Avatar";
import { EmptyState } from "../ui/EmptyState";
import { Time } from "../ui/Time";
import { VirtualList } from "../ui/VirtualList";
import { getRunLogUrl, RunState } from "./RunBadge";
import { formatUsage } from "./usage";

/** Every run of the workspace, newest first. */
export function RunListPage() {
  const [isActiveOnly, setActiveOnly] = useState(false);
  const query = useInfiniteQuery({
    ...cursorPagination,
    queryKey: ["runs", isActiveOnly],
    queryFn: ({ pageParam: cursor }) =>
      unwrapResponse(api.GET("/v1/runs", { params: { query: { cursor, active: isActiveOnly } } })),
  });
  useRefetchOnEvent(["runs"], affectsRuns, true);
  const runs = query.data?.pages.flatMap((page) => page.items) ?? [];
  return (
    <>
      <Header title="Runs">
        <button
          type="button"
          className="chip"
          aria-pressed={isActiveOnly}
          onClick={() => setActiveOnly(!isActiveOnly)}
        >
          Unfinished
        </button>
      </Header>
      {query.isSuccess && !runs.length ? (
        <EmptyState icon={<Activity />} title={isActiveOnly ? "No agent is at work" : "No runs yet"}>
          <p>Assign an issue to an agent, or @-mention one in a comment.</p>
        </EmptyState>
      ) : (
        <VirtualList query={query} items={runs}>
          {(run) => (
            <div key={run.id} className="row run-row" data-row>
              <span className="key">{run.issue_key}</span>
              <AgentAvatar agentId={run.agent_id} />
              <Link href={getRunLogUrl(run)} className="row-link">
                {run.agent_name}
              </Link>
              {run.usage && <small className="desktop-only">{formatUsage(run.usage)}</small>}
              <RunState run={run} />
              <Time timestamp={run.created_at} />
            </div>
          )}
        </VirtualList>
      )}
    </>
  );
}
