import { useSyncExternalStore } from "react";

const MINUTE_MS = 60_000;
const dayFormat = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const monthFormat = new Intl.DateTimeFormat(undefined, { month: "short", year: "numeric" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const formatDateTime = (timestamp: string) => dateTimeFormat.format(new Date(timestamp));

function formatRelativeTime(timestamp: string) {
  const minutes = Math.floor((Date.now() - Date.parse(timestamp)) / MINUTE_MS);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)}h ago`;
  return (minutes < 300 * 24 * 60 ? dayFormat : monthFormat).format(new Date(timestamp));
}

function subscribeToClock(onTick: () => void) {
  const timer = setInterval(onTick, MINUTE_MS / 2);
  return () => clearInterval(timer);
}

export function Time({ timestamp }: { timestamp: string }) {
  const text = useSyncExternalStore(subscribeToClock, () => formatRelativeTime(timestamp));
  return (
    <time dateTime={timestamp} title={formatDateTime(timestamp)}>
      {text}
    </time>
  );
}
