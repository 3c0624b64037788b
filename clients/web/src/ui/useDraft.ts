import { useRef, useState } from "react";
import { useMe } from "../api/directory";

const STORAGE_PREFIX = "callup.draft.";

/** A request that the server may have received. Until the draft changes, a retry repeats `key` and `request`. */
type RequestAttempt = { key: string; request: unknown };
type StoredDraft<T> = { value: T; attempt?: RequestAttempt };

function loadDraft<T>(key: string): StoredDraft<T> | null {
  return JSON.parse(localStorage.getItem(key) ?? "null");
}

function storeDraft<T>(key: string, stored: StoredDraft<T> | null) {
  try {
    if (stored) localStorage.setItem(key, JSON.stringify(stored));
    else localStorage.removeItem(key);
  } catch (error) {
    // Editing and sending must still work when the localStorage quota is exceeded.
    console.warn("The draft could not be stored.", error);
  }
}

// crypto.randomUUID is unavailable on plain HTTP.
const generateIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function clearAllDrafts() {
  for (const key of Object.keys(localStorage))
    if (key.startsWith(STORAGE_PREFIX)) localStorage.removeItem(key);
}

/** Form state persisted in localStorage, with an idempotency key. Its field names are a storage format. */
export function useDraft<T extends object>(name: string, initialValue: T) {
  const key = `${STORAGE_PREFIX}${useMe().id}.${name}`;
  const [stored, setStored] = useState(() => loadDraft<T>(key) ?? { value: initialValue });
  const storedRef = useRef(stored);
  function saveDraft(next: StoredDraft<T>) {
    storedRef.current = next;
    setStored(next);
    storeDraft(key, JSON.stringify(next) === JSON.stringify({ value: initialValue }) ? null : next);
  }
  return {
    value: stored.value,
    getCurrent: () => storedRef.current.value,
    update: (changes: Partial<T>) => saveDraft({ value: { ...storedRef.current.value, ...changes } }),
    clear: (remainder: Partial<T> = {}) => saveDraft({ value: { ...initialValue, ...remainder } }),
    /** Returns the body and headers for a POST, reusing those of the previous attempt if there is one. */
    prepareRequest<R>(request: R) {
      const attempt = storedRef.current.attempt ?? { key: generateIdempotencyKey(), request };
      saveDraft({ ...storedRef.current, attempt });
      return { body: attempt.request as R, headers: { "Idempotency-Key": attempt.key } };
    },
  };
}

/** Returns the text that was typed while the request with `sentText` was in flight. */
export const removeSentPrefix = (currentText: string, sentText: string) =>
  currentText.startsWith(sentText) ? currentText.slice(sentText.length) : currentText;
