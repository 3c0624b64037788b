import { Paperclip, X } from "lucide-react";
import { api, unwrapResponse } from "../api/client";
import type { Attachment } from "../api/types";
import { AttachmentImage, AttachmentLink } from "./AttachmentLink";

const IMAGE_CONTENT_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

function formatFileSize(bytes: number) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${Math.round(bytes / 1024)} KB` : `${(bytes / 1024 ** 2).toFixed(1)} MB`;
}

export function uploadAttachment(issueId: string, file: File) {
  return unwrapResponse(
    api.POST("/v1/issues/{issue}/attachments", {
      params: { path: { issue: issueId }, query: { name: file.name } },
      headers: { "Content-Type": file.type || "application/octet-stream" },
      body: file as never,
      bodySerializer: () => file,
    }),
  );
}

/** A comment's attachments. `onRemove` is set for those of a draft. */
export function Attachments({
  files,
  onRemove,
}: {
  files: Attachment[];
  onRemove?: (file: Attachment) => void;
}) {
  if (!files.length) return null;
  return (
    <ul className="attachments" aria-label="Attachments">
      {files.map((file) => (
        <li key={file.id}>
          <AttachmentLink file={file}>
            {!onRemove && IMAGE_CONTENT_TYPES.includes(file.content_type) && <AttachmentImage file={file} />}
            <span className="flex-row">
              <Paperclip />
              <span className="truncate">{file.name}</span>
              <small>{formatFileSize(file.size)}</small>
            </span>
          </AttachmentLink>
          {onRemove && (
            <button
              type="button"
              className="icon-button"
              aria-label={`Remove ${file.name}`}
              onClick={() => onRemove(file)}
            >
              <X />
            </button>
          )}
        </li>
      ))}
    </ul>
  );
}
