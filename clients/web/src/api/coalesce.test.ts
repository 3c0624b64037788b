import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { coalesce } from "./coalesce";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("calls during a run cause one more run, delayed by the task's duration", async () => {
  const startTimes: number[] = [];
  const scheduleTask = coalesce(async () => {
    startTimes.push(performance.now());
    await new Promise((resolve) => setTimeout(resolve, 300));
  });
  for (let call = 0; call < 5; call++) scheduleTask();
  await vi.runAllTimersAsync();
  expect(startTimes).toEqual([0, 600]);
});

test("with backoff, the delay doubles up to 4 s while calls keep arriving", async () => {
  const startTimes: number[] = [];
  const scheduleTask = coalesce(async () => {
    if (startTimes.push(performance.now()) < 9) scheduleTask();
  }, true);
  scheduleTask();
  await vi.runAllTimersAsync();
  expect(startTimes).toEqual([0, 100, 300, 700, 1500, 3100, 6300, 10_300, 14_300]);
});
