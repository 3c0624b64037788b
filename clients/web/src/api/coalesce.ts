const MIN_DELAY_MS = 20;
const MAX_DELAY_MS = 1000;
const INITIAL_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 4000;

const sleep = (durationMs: number) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Returns a function that runs `task` immediately, and once more for all calls made while it is running.
 * The delay between runs equals the task's duration, so a burst of events cannot overload the server.
 * With `withBackoff`, the delay instead doubles for as long as calls keep arriving.
 */
export function coalesce(task: () => Promise<unknown>, withBackoff = false): () => void {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      let backoffMs = INITIAL_BACKOFF_MS;
      while (isPending) {
        isPending = false;
        const startTime = performance.now();
        await task();
        if (withBackoff) {
          await sleep(backoffMs);
          backoffMs = Math.min(2 * backoffMs, MAX_BACKOFF_MS);
        } else if (isPending) {
          await sleep(Math.min(MAX_DELAY_MS, Math.max(MIN_DELAY_MS, performance.now() - startTime)));
        }
      }
    } finally {
      isRunning = false;
    }
  };
}
