import { Check, Copy } from "lucide-react";
import { useState } from "react";
import { ActionButton } from "./ActionButton";

/** Text with a copy button. Plain HTTP has no clipboard API, so a click also selects all the text. */
export function CopyableText({ text }: { text: string }) {
  const [copiedText, setCopiedText] = useState("");
  return (
    <div className="copyable">
      <code>{text}</code>
      {window.isSecureContext && (
        <ActionButton
          className="icon-button"
          label="Copy"
          action={() => navigator.clipboard.writeText(text).then(() => setCopiedText(text))}
        >
          {copiedText === text ? <Check /> : <Copy />}
        </ActionButton>
      )}
    </div>
  );
}
