import { QueryCache, QueryClient } from "@tanstack/react-query";
import { ApiError, hasStatus } from "./client";
import type { Page } from "./types";

const isTransientError = (error: Error) =>
  error instanceof ApiError && (error.status === 0 || error.status === 429 || error.status >= 500);

export const queryClient: QueryClient = new QueryClient({
  queryCache: new QueryCache({
    onError(error, query) {
      if (hasStatus(error, 401) && query.queryKey[0] !== "me")
        queryClient.invalidateQueries({ queryKey: ["me"] });
    },
  }),
  defaultOptions: {
    queries: {
      networkMode: "always",
      refetchOnWindowFocus: false,
      retry: (failureCount, error) => failureCount < 2 && isTransientError(error),
    },
    // Offline, a mutation fails at once instead of being queued and sent later without feedback.
    mutations: { networkMode: "always" },
  },
});

/** Options for `useInfiniteQuery` that follow the API's `next` cursor. */
export const cursorPagination = {
  initialPageParam: undefined as string | undefined,
  getNextPageParam: (page: Pick<Page<unknown>, "next">) => page.next,
};
