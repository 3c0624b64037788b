import type { EditorView } from "@codemirror/view";
import { ArrowUp, AtSign, Paperclip, Reply, X } from "lucide-react";
import { type RefObject, useImperativeHandle, useRef } from "react";
import type { Comment } from "../api/types";
import { MODIFIER_KEY_LABEL } from "../shell/shortcuts";
import { Editor } from "../text/Editor";
import { beginMention, stripMentionLinks } from "../text/mentions";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Attachments } from "./Attachments";
import { QuickActionBar } from "./QuickActionBar";
import { TriggerPreview } from "./TriggerPreview";
import { useCommentDraft } from "./useCommentDraft";

export type ComposerHandle = { replyTo: (comment: Comment) => void };

type Props = {
  issueId: string;
  /** The agent's name, if the issue is a chat. */
  chatAgentName?: string;
  handleRef?: RefObject<ComposerHandle | null>;
  onPosted: (id: string) => void;
};

/** The comment editor, with the trigger preview below it. */
export function Composer({ issueId, chatAgentName, handleRef, onPosted }: Props) {
  const isChat = chatAgentName !== undefined;
  const draft = useCommentDraft(issueId, isChat, onPosted);
  const { body, parent, files, preview, uploadMutation, sendMutation } = draft;
  const editorRef = useRef<EditorView>(null);
  const fileInputRef = useRef<HTMLInputElement>(null);
  const hasText = body.trim() !== "";
  useImperativeHandle(handleRef, () => ({
    replyTo({ id, author, body }) {
      draft.update({ parent: { id, author: author.name, excerpt: stripMentionLinks(body).slice(0, 120) } });
      editorRef.current?.focus();
    },
  }));
  function uploadSelectedFiles(input: HTMLInputElement) {
    uploadMutation.mutate([...(input.files ?? [])]);
    input.value = "";
  }
  return (
    <section className="content-column composer" aria-label="Write a comment">
      {!isChat && <QuickActionBar issueId={issueId} onPosted={onPosted} />}
      <div className="input-frame">
        {parent && (
          <div className="reply-target">
            <Reply />
            <span className="truncate">
              Replying to <strong>{parent.author}</strong> · {parent.excerpt}
            </span>
            <button
              type="button"
              className="icon-button"
              aria-label="Stop replying"
              onClick={() => draft.update({ parent: null })}
            >
              <X />
            </button>
          </div>
        )}
        <Editor
          viewRef={editorRef}
          label={isChat ? "Message" : "Comment"}
          placeholderText={isChat ? `Message ${chatAgentName}…` : "Leave a comment, or @ an agent…"}
          isChat={isChat}
          autoFocus={isChat}
          value={body}
          onChange={draft.updateBody}
          onSubmit={draft.sendDraft}
          onFiles={uploadMutation.mutate}
        />
        <Attachments
          files={files}
          onRemove={(removedFile) => draft.update({ files: files.filter((file) => file !== removedFile) })}
        />
        <div className="composer-tools">
          <button type="button" hidden data-key="r" onClick={() => editorRef.current?.focus()} />
          <button
            type="button"
            className="icon-button"
            hidden={isChat}
            aria-label="Mention"
            title="Mention (@)"
            onClick={() => editorRef.current && beginMention(editorRef.current)}
          >
            <AtSign />
          </button>
          <input
            ref={fileInputRef}
            type="file"
            multiple
            hidden
            onChange={(event) => uploadSelectedFiles(event.currentTarget)}
          />
          <button
            type="button"
            className="icon-button"
            aria-label="Attach files"
            title="Attach files"
            onClick={() => fileInputRef.current?.click()}
          >
            <Paperclip />
          </button>
          <small className="grow">{uploadMutation.isPending && "Uploading…"}</small>
          {hasText && !isChat && <small className="desktop-only">{MODIFIER_KEY_LABEL} Enter</small>}
          <button
            type="button"
            className="icon-button send"
            aria-label="Send"
            disabled={!hasText || sendMutation.isPending || uploadMutation.isPending}
            onClick={draft.sendDraft}
          >
            <ArrowUp />
          </button>
        </div>
      </div>
      <ErrorMessage error={sendMutation.error ?? uploadMutation.error ?? (hasText ? preview.error : null)} />
      {hasText && preview.data && (
        <TriggerPreview
          preview={preview.data}
          chosen={draft.chosen}
          onChoose={(chosen) => draft.update({ chosen })}
        />
      )}
      {!hasText &&
        sendMutation.data?.warnings.map((warning) => (
          <p key={warning} className="warning">
            {warning}
          </p>
        ))}
    </section>
  );
}
