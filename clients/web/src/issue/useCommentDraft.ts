import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { useRef, useState } from "react";
import { api, unwrapResponse } from "../api/client";
import { affectsRuns, emitEvent, useRefetchOnEvent } from "../api/liveEvents";
import type { Attachment } from "../api/types";
import { useDebouncedValue } from "../ui/useDebouncedValue";
import { removeSentPrefix, useDraft } from "../ui/useDraft";
import { uploadAttachment } from "./Attachments";
import { buildChoiceFields, type DeliveryChoices } from "./deliveryChoices";

const PREVIEW_DEBOUNCE_MS = 150;

// These field names are persisted in localStorage.
const EMPTY_DRAFT = {
  body: "",
  parent: null as { id: string; author: string; excerpt: string } | null,
  files: [] as Attachment[],
  chosen: {} as DeliveryChoices,
};

const buildCommentFields = ({ body, parent, files }: typeof EMPTY_DRAFT) => ({
  body,
  parent_id: parent?.id ?? null,
  attachment_ids: files.map((file) => file.id),
});

function usePreview(issueId: string, draft: ReturnType<typeof buildCommentFields>, skipDebounce: boolean) {
  // `skipDebounce` is true for the first character and for a completed mention.
  const debouncedBody = useDebouncedValue(draft.body, skipDebounce ? 0 : PREVIEW_DEBOUNCE_MS);
  const body = { ...draft, body: debouncedBody };
  useRefetchOnEvent(
    ["preview", issueId],
    (event) =>
      affectsRuns(event, issueId) ||
      event.type === "directory.updated" ||
      (event.issue_id === issueId && event.type !== "run.steps"),
  );
  return useQuery({
    queryKey: ["preview", issueId, body],
    queryFn: () =>
      unwrapResponse(
        api.POST("/v1/issues/{issue}/comments/preview", { params: { path: { issue: issueId } }, body }),
      ),
    enabled: debouncedBody.trim() !== "",
    placeholderData: (previous) => (debouncedBody ? keepPreviousData(previous) : undefined),
    gcTime: 0,
  });
}

/** The state of a comment or chat message draft: text, attachments, trigger preview and submission. */
export function useCommentDraft(issueId: string, isChat: boolean, onPosted: (id: string) => void) {
  const draft = useDraft(`comment.${issueId}`, EMPTY_DRAFT);
  const [skipDebounce, setSkipDebounce] = useState(true);
  const preview = usePreview(issueId, buildCommentFields(isChat ? EMPTY_DRAFT : draft.value), skipDebounce);
  const isSendingRef = useRef(false);

  const uploadMutation = useMutation({
    async mutationFn(files: File[]) {
      for (const file of files) {
        const attachment = await uploadAttachment(issueId, file);
        draft.update({ files: [...draft.getCurrent().files, attachment] });
      }
    },
  });
  function postDraft(sentDraft: typeof EMPTY_DRAFT) {
    const { parent_id, ...message } = buildCommentFields(sentDraft);
    if (isChat)
      return api.POST("/v1/chats/{chat_id}/messages", {
        params: { path: { chat_id: issueId } },
        ...draft.prepareRequest(message),
      });
    const request = draft.prepareRequest({
      ...message,
      parent_id,
      ...buildChoiceFields(sentDraft.chosen, preview.data?.targets),
    });
    return api.POST("/v1/issues/{issue}/comments", { params: { path: { issue: issueId } }, ...request });
  }
  const sendMutation = useMutation({
    async mutationFn() {
      const sentDraft = draft.getCurrent();
      const comment = await unwrapResponse(postDraft(sentDraft));
      const currentDraft = draft.getCurrent();
      draft.clear({
        body: removeSentPrefix(currentDraft.body, sentDraft.body),
        files: currentDraft.files.filter((file) => !sentDraft.files.includes(file)),
      });
      setSkipDebounce(true);
      emitEvent("comment.created", issueId, comment.id);
      onPosted(comment.id);
      return comment;
    },
    onSettled() {
      isSendingRef.current = false;
    },
  });

  function updateBody(body: string, isCompletion: boolean) {
    setSkipDebounce(isCompletion || !draft.getCurrent().body || !body);
    draft.update(body ? { body } : { body, chosen: {} });
    if (sendMutation.isSuccess) sendMutation.reset();
  }
  function sendDraft() {
    if (isSendingRef.current || uploadMutation.isPending || !draft.getCurrent().body.trim()) return;
    isSendingRef.current = true;
    sendMutation.mutate();
  }
  return {
    ...draft.value,
    update: draft.update,
    updateBody,
    sendDraft,
    preview,
    uploadMutation,
    sendMutation,
  };
}
