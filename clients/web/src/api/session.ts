import { api, hasStatus, unwrapResponse } from "./client";
import type { Me } from "./types";

const HAS_SIGNED_IN_KEY = "callup.has-signed-in";

const ignoreUnauthorized = (error: unknown) => (hasStatus(error, 401) ? null : Promise.reject(error));
const fetchMember = () => unwrapResponse(api.GET("/v1/me")).catch(ignoreUnauthorized);

/** The signed-in member, or null. */
export async function loadCurrentMember(): Promise<Me | null> {
  let member = await fetchMember();
  // A cookie from a sign-in with no origin key works from any port, so replace it. Any port can also set
  // such a cookie, so a browser that has had its own session never falls back to one.
  if (!member && !localStorage.getItem(HAS_SIGNED_IN_KEY)) {
    await api.POST("/v1/sessions/bind").catch(ignoreUnauthorized);
    member = await fetchMember();
  }
  if (member) localStorage.setItem(HAS_SIGNED_IN_KEY, "true");
  return member;
}
