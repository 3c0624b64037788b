import { useEffect, useMemo, useRef } from "react";
import { renderMarkdown } from "./markdownToHtml";

export function Markdown({ text }: { text: string }) {
  const rootRef = useRef<HTMLDivElement>(null);
  const html = useMemo(() => ({ __html: renderMarkdown(text) }), [text]);
  useEffect(() => {
    if (!html.__html.includes("<pre>")) return;
    for (const block of rootRef.current?.querySelectorAll<HTMLElement>("pre > code[class]") ?? []) {
      import("./highlight").then(({ highlightCodeBlock: highlight }) => highlight(block));
    }
  }, [html]);
  // biome-ignore lint/security/noDangerouslySetInnerHtml: renderMarkdown escapes all user input.
  return <div ref={rootRef} className="markdown" dangerouslySetInnerHTML={html} />;
}
