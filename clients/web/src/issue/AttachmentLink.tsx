import { useMutation, useQuery } from "@tanstack/react-query";
import { type MouseEvent, type ReactNode, useEffect, useState } from "react";
import { api, unwrapResponse } from "../api/client";
import type { Attachment } from "../api/types";
import { ErrorMessage } from "../ui/ErrorMessage";

const OBJECT_URL_LIFETIME_MS = 60_000;

/** Links and images cannot send the origin key, so files are fetched and then shown from object URLs. */
async function fetchContent(file: Attachment, signal?: AbortSignal) {
  const params = { path: { attachment_id: file.id } };
  const content = await unwrapResponse(
    api.GET("/v1/attachments/{attachment_id}", { params, parseAs: "blob", signal }),
  );
  // An object URL has this page's origin, so its type must never be one that a browser renders as a page.
  return new Blob(content ? [content] : [], { type: "application/octet-stream" });
}

export function AttachmentImage({ file }: { file: Attachment }) {
  const { data: content } = useQuery({
    queryKey: ["attachment", file.id],
    queryFn: ({ signal }) => fetchContent(file, signal),
    staleTime: Infinity,
    gcTime: OBJECT_URL_LIFETIME_MS,
  });
  const [url, setUrl] = useState<string>();
  useEffect(() => {
    if (!content) return;
    const objectUrl = URL.createObjectURL(content);
    setUrl(objectUrl);
    return () => URL.revokeObjectURL(objectUrl);
  }, [content]);
  return <img src={url} alt="" />;
}

export function AttachmentLink({ file, children }: { file: Attachment; children: ReactNode }) {
  const download = useMutation({
    async mutationFn() {
      const href = URL.createObjectURL(await fetchContent(file));
      Object.assign(document.createElement("a"), { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
    },
  });
  function handleClick(event: MouseEvent) {
    // Button 2 opens the context menu.
    if (event.button === 2) return;
    event.preventDefault();
    if (!download.isPending) download.mutate();
  }
  return (
    <>
      <a
        href={`/v1/attachments/${file.id}`}
        aria-busy={download.isPending}
        onClick={handleClick}
        onAuxClick={handleClick}
      >
        {children}
      </a>
      <ErrorMessage error={download.error} />
    </>
  );
}
