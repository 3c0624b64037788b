import { expect, test } from "vitest";
import type { Target } from "../api/types";
import { buildChoiceFields } from "./deliveryChoices";

const target = {
  agent_id: "ada",
  running_run_id: "current",
  options: ["after", "restart", "skip"],
} as Target;

test.each([
  ["restart", "current", { ada: "restart" }],
  ["restart", "previous", {}],
  ["steer", "current", {}],
  ["skip", "previous", { ada: "skip" }],
] as const)("%s, chosen during the %s run, is sent as %j", (choice, runId, delivery) => {
  expect(buildChoiceFields({ ada: { choice, runId } }, [target])).toEqual({
    delivery,
    seen_runs: { ada: "current" },
  });
});

test("skip is sent even if the preview has not loaded", () => {
  expect(buildChoiceFields({ ada: { choice: "skip", runId: null } }).delivery).toEqual({ ada: "skip" });
});
