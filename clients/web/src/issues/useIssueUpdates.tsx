import { useCallback, useState } from "react";
import { api, unwrapResponse } from "../api/client";
import { emitEvent } from "../api/liveEvents";
import type { IssueUpdate, NamedRef, Target } from "../api/types";
import { StartDialog } from "./StartDialog";

export type UpdateIssues = (ids: string[], change: IssueUpdate) => Promise<void>;

export const buildAssigneeUpdate = (assignee: NamedRef | null) => ({
  assignee: assignee && { type: assignee.type, id: assignee.id },
});

/**
 * Updates one or more issues. If the server's preview has target agents, `dialog` asks for confirmation
 * first. `errorMessages` maps the id of each issue that was not updated to the cause.
 */
export function useIssueUpdates() {
  const [errorMessages, setErrorMessages] = useState<Record<string, string | undefined>>({});
  const [pendingUpdate, setPendingUpdate] = useState<{
    ids: string[];
    change: IssueUpdate;
    targets: Target[];
  } | null>(null);

  const saveUpdate = useCallback(async (issueIds: string[], change: IssueUpdate) => {
    const { items } = await unwrapResponse(
      api.POST("/v1/issues/batch", { body: { issue_ids: issueIds, change } }),
    );
    setErrorMessages(Object.fromEntries(items.map((result) => [result.issue_id, result.problem?.detail])));
    for (const result of items) {
      emitEvent("issue.updated", result.issue_id);
      if (result.change_id) emitEvent("change.created", result.issue_id, result.change_id);
    }
  }, []);

  const updateIssues: UpdateIssues = useCallback(
    async (ids, change) => {
      try {
        const { items } = await unwrapResponse(
          api.POST("/v1/issues/batch/preview", { body: { issue_ids: ids, change } }),
        );
        const targets = items.flatMap((result) => result.preview?.targets ?? []);
        if (targets.length) setPendingUpdate({ ids, change, targets });
        else await saveUpdate(ids, change);
      } catch (error) {
        setErrorMessages(Object.fromEntries(ids.map((id) => [id, (error as Error).message])));
      }
    },
    [saveUpdate],
  );

  const closeDialog = () => setPendingUpdate(null);
  const dialog = pendingUpdate && (
    <StartDialog
      targets={pendingUpdate.targets}
      onClose={closeDialog}
      onChoose={(start) =>
        saveUpdate(pendingUpdate.ids, { ...pendingUpdate.change, start }).then(closeDialog)
      }
    />
  );
  return { updateIssues, errorMessages, dialog };
}
