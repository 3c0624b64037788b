const STORAGE_KEY = "callup.origin-key";

/** Other ports of this host receive the session cookie, but cannot read this origin's localStorage. */
function loadOriginKey(): string {
  const storedKey = localStorage.getItem(STORAGE_KEY);
  if (storedKey) return storedKey;
  const bytes = crypto.getRandomValues(new Uint8Array(32));
  const key = `key_${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  localStorage.setItem(STORAGE_KEY, key);
  return key;
}

/** Read for each request, so that tabs that generated a key at the same time converge on one. */
export const getSessionHeaders = () => ({ "X-Callup-CSRF": loadOriginKey() });
