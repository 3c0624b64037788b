import { keepPreviousData, useInfiniteQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { api, unwrapResponse } from "../api/client";
import { cursorPagination } from "../api/queryClient";
import type { paths } from "../generated/api";
import type { UpdateIssues } from "./useIssueUpdates";

export type Filter = NonNullable<paths["/v1/issues"]["get"]["parameters"]["query"]>;

/** The selection state and callbacks that the list and the board pass to each row. */
export type IssueListControls = {
  selected: ReadonlySet<string>;
  onSelect: (ids: string[], selected: boolean) => void;
  onUpdate: UpdateIssues;
  errorMessages: Record<string, string | undefined>;
};

export function useIssues(filter: Filter, limit: number) {
  const query = useInfiniteQuery({
    ...cursorPagination,
    queryKey: ["issues", filter, limit],
    queryFn: ({ pageParam: cursor }) =>
      unwrapResponse(api.GET("/v1/issues", { params: { query: { ...filter, cursor, limit } } })),
    placeholderData: keepPreviousData,
  });
  const issues = useMemo(() => query.data?.pages.flatMap((page) => page.items) ?? [], [query.data]);
  return { query, issues };
}
