import type { Run } from "../api/types";

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dollarFormat = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumFractionDigits: 4,
});

export function formatUsage(usage: Run["usage"]) {
  if (!usage) return "Usage not reported";
  return [
    `${compactFormat.format(usage.input_tokens ?? 0)} tokens in`,
    `${compactFormat.format(usage.output_tokens ?? 0)} out`,
    usage.cached_tokens && `${compactFormat.format(usage.cached_tokens)} cached`,
    usage.cost_usd != null && dollarFormat.format(usage.cost_usd),
  ]
    .filter(Boolean)
    .join(" · ");
}
