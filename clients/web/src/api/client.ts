import createClient from "openapi-fetch";
import type { paths } from "../generated/api";
import { getSessionHeaders } from "./originKey";
import type { Page, Schemas } from "./types";

/** An error response, or `status` 0 for a network failure. `message` can be shown to the user. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly code = "",
  ) {
    super(message);
  }
}

export const api = createClient<paths>();

api.use({
  onRequest({ request }) {
    for (const [name, value] of Object.entries(getSessionHeaders())) request.headers.set(name, value);
  },
  async onResponse({ response }) {
    if (response.ok) return;
    if (!response.headers.get("content-type")?.includes("json")) {
      throw new ApiError(`The server answered ${response.status} ${response.statusText}.`, response.status);
    }
    const problem: Schemas["Problem"] = await response.json();
    throw new ApiError(problem.detail, response.status, problem.code);
  },
  onError: () => new ApiError("Callup cannot be reached. Check your connection and try again.", 0),
});

/** Returns the response body. The middleware has already thrown an `ApiError` for a non-2xx status. */
export async function unwrapResponse<T>(request: Promise<{ data?: T }>): Promise<T> {
  return (await request).data as T;
}

export type PageQuery = { cursor?: string; limit: number };

export async function fetchAllPages<T>(
  fetchPage: (query: PageQuery) => Promise<{ data?: Page<T> }>,
): Promise<T[]> {
  const items: T[] = [];
  let cursor: string | undefined;
  do {
    const page = await unwrapResponse(fetchPage({ cursor, limit: 500 }));
    items.push(...page.items);
    cursor = page.next ?? undefined;
  } while (cursor);
  return items;
}

export const hasStatus = (error: unknown, status: number) =>
  error instanceof ApiError && error.status === status;
