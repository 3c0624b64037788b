import { useQuery } from "@tanstack/react-query";
import { createContext, useContext } from "react";
import { api, fetchAllPages, type PageQuery, unwrapResponse } from "./client";
import type { Me, Page } from "./types";

export const MeContext = createContext<Me | null>(null);
export const useMe = () => useContext(MeContext) as Me;

/** Creates a hook for a complete directory list. `Shell` refetches these on `directory.updated`. */
function createListHook<T>(name: string, fetchPage: (query: PageQuery) => Promise<{ data?: Page<T> }>) {
  return () =>
    useQuery({ queryKey: ["directory", name], queryFn: () => fetchAllPages(fetchPage), staleTime: Infinity });
}

export const useMembers = createListHook("members", (query) => api.GET("/v1/members", { params: { query } }));
export const useAgents = createListHook("agents", (query) => api.GET("/v1/agents", { params: { query } }));
export const useSquads = createListHook("squads", (query) => api.GET("/v1/squads", { params: { query } }));
export const useProjects = createListHook("projects", (query) =>
  api.GET("/v1/projects", { params: { query } }),
);
export const useStatuses = createListHook("statuses", () => api.GET("/v1/statuses"));
export const useRuntimes = createListHook("runtimes", (query) =>
  api.GET("/v1/runtimes", { params: { query } }),
);
export const useTokens = createListHook("tokens", (query) => api.GET("/v1/tokens", { params: { query } }));
export const useSessions = createListHook("sessions", (query) =>
  api.GET("/v1/sessions", { params: { query } }),
);
export const useInvitations = createListHook("invitations", (query) =>
  api.GET("/v1/invitations", { params: { query } }),
);
export const useQuickActions = createListHook("quick actions", (query) =>
  api.GET("/v1/quick-actions", { params: { query } }),
);
export const useArchivedAgents = createListHook("archived agents", (query) =>
  api.GET("/v1/agents", { params: { query: { ...query, archived: true } } }),
);
export const useArchivedSquads = createListHook("archived squads", (query) =>
  api.GET("/v1/squads", { params: { query: { ...query, archived: true } } }),
);

export const passwordQuery = {
  queryKey: ["directory", "password"],
  queryFn: () => unwrapResponse(api.GET("/v1/me/password")),
};

export const buildNameSearchQuery = (searchText: string) => ({
  queryKey: ["directory", "names", searchText],
  queryFn: async () =>
    (await unwrapResponse(api.GET("/v1/names", { params: { query: { q: searchText, limit: 50 } } }))).items,
  staleTime: Infinity,
});

export const buildNameByIdQuery = (id: string) => ({
  queryKey: ["directory", "named", id],
  queryFn: async () => (await unwrapResponse(api.GET("/v1/names", { params: { query: { id } } }))).items,
  staleTime: Infinity,
});
