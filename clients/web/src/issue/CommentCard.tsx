import { Pencil, Reply, Trash2 } from "lucide-react";
import { memo, useState } from "react";
import { Link } from "wouter";
import { api } from "../api/client";
import { useMe } from "../api/directory";
import { emitEvent } from "../api/liveEvents";
import type { Comment } from "../api/types";
import { InlineEditor } from "../text/InlineEditor";
import { Markdown } from "../text/Markdown";
import { ConfirmButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { formatDateTime, Time } from "../ui/Time";
import { Attachments } from "./Attachments";
import { Deliveries } from "./Deliveries";

type Props = {
  comment: Comment;
  isLastInThread: boolean;
  isLinked: boolean;
  onReply: (comment: Comment) => void;
};

/** One comment. CSS joins the consecutive comments of a thread into one card. */
export const CommentCard = memo(({ comment, isLastInThread, isLinked, onReply }: Props) => {
  const me = useMe();
  const [isEditing, setEditing] = useState(false);
  const { id, issue_id, author } = comment;
  const params = { path: { comment_id: id } };
  const isAuthor = author.id === me.id;
  const updateComment = (body: string) =>
    api
      .PATCH("/v1/comments/{comment_id}", { params, body: { body } })
      .then(() => emitEvent("comment.updated", issue_id, id));
  const deleteComment = () =>
    api
      .DELETE("/v1/comments/{comment_id}", { params })
      .then(() => emitEvent("comment.deleted", issue_id, id));
  const classes = [
    "comment",
    comment.parent_id ? "reply" : "first",
    isLastInThread && "last",
    isLinked && "linked",
  ];
  if (comment.deleted) {
    return (
      <article className={classes.filter(Boolean).join(" ")} aria-label="Deleted comment">
        <div className="comment-body">
          <small>This comment was deleted.</small>
        </div>
      </article>
    );
  }
  return (
    <article className={classes.filter(Boolean).join(" ")} aria-label={`Comment by ${author.name}`}>
      <div className="comment-head">
        <Avatar entity={author} />
        <strong className="truncate">{author.name}</strong>
        {author.type === "agent" && <span className="tag">Agent</span>}
        {comment.note && <span className="tag note">Note</span>}
        <Link href={`?comment=${id}`} replace className="link subtle">
          <Time timestamp={comment.created_at} />
        </Link>
        {comment.edited_at && <small title={formatDateTime(comment.edited_at)}>edited</small>}
        {comment.run_id && (
          <Link href={`?run=${comment.run_id}`} className="link subtle">
            View run
          </Link>
        )}
        <span className="comment-actions">
          {isAuthor && (
            <button
              type="button"
              className="icon-button"
              aria-label="Edit"
              title="Edit"
              onClick={() => setEditing(true)}
            >
              <Pencil />
            </button>
          )}
          {(isAuthor || me.role !== "member") && (
            <ConfirmButton
              className="icon-button"
              label="Delete"
              title="Delete this comment?"
              description="Its replies stay. Agents that still wait for it will not get it."
              confirmLabel="Delete"
              action={deleteComment}
            >
              <Trash2 />
            </ConfirmButton>
          )}
          <button
            type="button"
            className="icon-button"
            aria-label="Reply"
            title="Reply"
            onClick={() => onReply(comment)}
          >
            <Reply />
          </button>
        </span>
      </div>
      <div className="comment-body">
        {isEditing ? (
          <InlineEditor
            id={id}
            label="Edit the comment"
            text={comment.body}
            onSave={updateComment}
            onClose={() => setEditing(false)}
          />
        ) : (
          <Markdown text={comment.body} />
        )}
        <Attachments files={comment.attachments} />
        <Deliveries entry={comment} />
      </div>
    </article>
  );
});
