import { expect, test } from "vitest";
import type { Step } from "../api/types";
import { endsWithEarlyMarker, joinContinuedSteps, mergeSteps } from "./stepOrder";

const buildStep = (index: number, fields: Partial<Step> = {}) =>
  ({ index, kind: "message", text: `${index}`, comment_id: null, ...fields }) as Step;
const buildMarker = (index: number) => buildStep(index, { kind: "steer_read", comment_id: "comment" });

test("mergeSteps removes duplicates and sorts a marker after the step with its index", () => {
  const merged = mergeSteps([buildStep(1), buildMarker(2)], [buildStep(3), buildStep(2), buildStep(1)]);
  expect(merged).toEqual([buildStep(1), buildStep(2), buildMarker(2), buildStep(3)]);
});

test("endsWithEarlyMarker is true only until the marker's step arrives", () => {
  expect(endsWithEarlyMarker([])).toBe(false);
  expect(endsWithEarlyMarker([buildStep(1), buildMarker(2)])).toBe(true);
  expect(endsWithEarlyMarker([buildStep(2), buildMarker(2)])).toBe(false);
});

test("joinContinuedSteps joins only continuations of the same kind", () => {
  const steps = [
    buildStep(1),
    buildStep(2, { continues: true }),
    buildStep(3),
    buildStep(4, { kind: "thinking", continues: true }),
  ];
  expect(joinContinuedSteps(steps).map(({ text }) => text)).toEqual(["12", "3", "4"]);
});
