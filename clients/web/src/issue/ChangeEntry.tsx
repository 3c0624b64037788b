import { memo } from "react";
import { formatStatusName } from "../api/labels";
import type { Change } from "../api/types";
import { Avatar } from "../ui/Avatar";
import { Time } from "../ui/Time";
import { Deliveries } from "./Deliveries";

const CHANGE_KIND_LABELS = {
  created: "created the issue",
  started: "started the assignee",
  retried: "retried a run",
};

function describeFieldChange({ field, before, after }: Change["fields"][number]) {
  if (field === "description") return "edited the description";
  if (field === "title") return `renamed it to “${after}”`;
  if (field === "status")
    return `moved it${before ? ` from ${formatStatusName(before)}` : ""} to ${formatStatusName(after ?? "")}`;
  if (!after || (field === "priority" && after === "none")) return `removed the ${field}`;
  return field === "assignee" ? `assigned it to ${after}` : `set the ${field} to ${after}`;
}

const listFormat = new Intl.ListFormat("en");

export const ChangeEntry = memo(({ change }: { change: Change }) => {
  const descriptions = change.fields
    .filter(({ field }) => change.kind === "updated" || field === "assignee")
    .map(describeFieldChange);
  return (
    <div className="change">
      <Avatar entity={change.author} />
      <div>
        <p>
          <strong>{change.author.name}</strong>{" "}
          {listFormat.format(
            change.kind === "updated" ? descriptions : [CHANGE_KIND_LABELS[change.kind], ...descriptions],
          )}{" "}
          · <Time timestamp={change.created_at} />
        </p>
        <Deliveries entry={change} />
      </div>
    </div>
  );
});
