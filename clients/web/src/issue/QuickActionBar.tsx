import { useMutation, useQuery } from "@tanstack/react-query";
import { Zap } from "lucide-react";
import { type FocusEvent, type MouseEvent, type PointerEvent, useState } from "react";
import { api, unwrapResponse } from "../api/client";
import { useQuickActions } from "../api/directory";
import { emitEvent } from "../api/liveEvents";
import type { Schemas } from "../api/types";
import { stripMentionLinks } from "../text/mentions";
import { ErrorMessage } from "../ui/ErrorMessage";
import { isTouchDevice } from "../ui/Picker";
import { useDraft } from "../ui/useDraft";
import { buildChoiceFields, type DeliveryChoices } from "./deliveryChoices";
import { TriggerPreview } from "./TriggerPreview";

type QuickAction = Schemas["QuickAction"];

/** A click posts a quick action. Hover, focus or the first tap on a touch device shows its preview. */
export function QuickActionBar({ issueId, onPosted }: { issueId: string; onPosted: (id: string) => void }) {
  const actions = useQuickActions().data ?? [];
  const draft = useDraft(`action.${issueId}`, { id: "", chosen: {} as DeliveryChoices });
  const [isPreviewVisible, setPreviewVisible] = useState(false);
  const previewedAction = isPreviewVisible ? actions.find(({ id }) => id === draft.value.id) : undefined;
  const params = { path: { issue: issueId, action_id: draft.value.id } };
  const preview = useQuery({
    queryKey: ["preview", issueId, draft.value.id],
    queryFn: () =>
      unwrapResponse(api.POST("/v1/issues/{issue}/quick-actions/{action_id}/preview", { params, body: {} })),
    enabled: previewedAction !== undefined,
    gcTime: 0,
  });
  const postMutation = useMutation({
    async mutationFn({ id }: QuickAction) {
      const request = draft.prepareRequest(
        buildChoiceFields(draft.getCurrent().chosen, preview.data?.targets),
      );
      const params = { path: { issue: issueId, action_id: id } };
      const comment = await unwrapResponse(
        api.POST("/v1/issues/{issue}/quick-actions/{action_id}", { params, ...request }),
      );
      draft.clear();
      emitEvent("comment.created", issueId, comment.id);
      onPosted(comment.id);
    },
  });
  function previewAction({ id }: QuickAction) {
    if (postMutation.isPending) return;
    if (id !== draft.getCurrent().id) {
      draft.clear({ id });
      postMutation.reset();
    }
    setPreviewVisible(true);
  }
  function handleClick(action: QuickAction, event: MouseEvent) {
    const isFirstTap = isTouchDevice() && previewedAction !== action;
    previewAction(action);
    if (!isFirstTap && !postMutation.isPending && (isTouchDevice() || event.detail < 2))
      postMutation.mutate(action);
  }
  function handlePointerLeave(event: PointerEvent) {
    if (!isTouchDevice() && !event.currentTarget.querySelector(":popover-open")) setPreviewVisible(false);
  }
  function handleBlur(event: FocusEvent) {
    if (event.relatedTarget && !event.currentTarget.contains(event.relatedTarget)) setPreviewVisible(false);
  }
  if (!actions.length) return null;
  return (
    <section
      className="quick-actions"
      aria-label="Quick actions"
      onPointerLeave={handlePointerLeave}
      onBlur={handleBlur}
    >
      {previewedAction && <small className="truncate">{stripMentionLinks(previewedAction.body)}</small>}
      <ErrorMessage error={postMutation.error ?? (previewedAction && preview.error)} />
      {previewedAction && preview.isSuccess && (
        <TriggerPreview
          preview={preview.data}
          chosen={draft.value.chosen}
          onChoose={(chosen) => draft.update({ chosen })}
        />
      )}
      <div className="flex-row">
        {actions.map((action) => (
          <button
            key={action.id}
            type="button"
            className={action === previewedAction ? "chip active" : "chip"}
            onPointerEnter={() => isTouchDevice() || previewAction(action)}
            onFocus={() => isTouchDevice() || previewAction(action)}
            onClick={(event) => handleClick(action, event)}
          >
            <Zap /> {action.name}
          </button>
        ))}
        {previewedAction && isTouchDevice() && <small>Tap again to send</small>}
      </div>
    </section>
  );
}
