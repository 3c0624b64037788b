import { useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { Link } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { formatCount } from "../api/labels";
import { affectsRuns, useRefetchOnEvent } from "../api/liveEvents";
import { cursorPagination } from "../api/queryClient";
import { getRunLogUrl, RunState } from "../runs/RunBadge";
import { formatUsage } from "../runs/usage";
import { AgentAvatar } from "../ui/Avatar";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Time } from "../ui/Time";

/** An issue's runs, newest first, and their total usage. */
export function IssueRuns({ issueId }: { issueId: string }) {
  const query = useInfiniteQuery({
    ...cursorPagination,
    queryKey: ["issue runs", issueId, "list"],
    queryFn: ({ pageParam: cursor }) =>
      unwrapResponse(
        api.GET("/v1/issues/{issue}/runs", {
          params: { path: { issue: issueId }, query: { order: "newest", cursor, limit: 8 } },
        }),
      ),
  });
  const { data: totals } = useQuery({
    queryKey: ["issue runs", issueId, "usage"],
    queryFn: () =>
      unwrapResponse(api.GET("/v1/issues/{issue}/usage", { params: { path: { issue: issueId } } })),
  });
  useRefetchOnEvent(["issue runs", issueId], (event) => affectsRuns(event, issueId));
  const runs = query.data?.pages.flatMap((page) => page.items) ?? [];
  return (
    <section className="issue-runs" aria-label="Runs">
      <h2>Runs</h2>
      <ErrorMessage error={query.error} />
      {query.isSuccess && !runs.length && <small>None yet. Assign an agent, or @-mention one.</small>}
      {runs.map((run) => (
        <Link key={run.id} href={getRunLogUrl(run)} className="issue-run">
          <AgentAvatar agentId={run.agent_id} />
          <strong className="truncate">{run.agent_name}</strong>
          <Time timestamp={run.created_at} />
          <RunState run={run} />
        </Link>
      ))}
      {query.hasNextPage && (
        <button type="button" className="link" onClick={() => query.fetchNextPage()}>
          Show more
        </button>
      )}
      {totals?.usage && (
        <small>
          {formatUsage(totals.usage)}
          {totals.runs_without_usage > 0 &&
            `, and ${formatCount(totals.runs_without_usage, "run")} that reported none`}
          {totals.usage.cost_usd != null &&
            totals.runs_without_cost > 0 &&
            `. The cost leaves out ${formatCount(totals.runs_without_cost, "run")}.`}
        </small>
      )}
    </section>
  );
}
