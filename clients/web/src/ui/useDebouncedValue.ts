import { useEffect, useState } from "react";

/** Returns `value` after it has been unchanged for `delayMs`, or immediately if `delayMs` is 0. */
export function useDebouncedValue<T>(value: T, delayMs: number): T {
  const [debouncedValue, setDebouncedValue] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebouncedValue(value), delayMs);
    return () => clearTimeout(timer);
  }, [value, delayMs]);
  return delayMs ? debouncedValue : value;
}
