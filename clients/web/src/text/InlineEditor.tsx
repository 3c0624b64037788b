import { useRef } from "react";
import { Form } from "../ui/Form";
import { useDraft } from "../ui/useDraft";
import { Editor } from "./Editor";

type Props = {
  /** Part of the draft's storage key. */
  id: string;
  label: string;
  text: string;
  onSave: (text: string) => Promise<unknown>;
  onClose: () => void;
};

/** Edits `text` inline, and persists unsaved changes as a draft. */
export function InlineEditor({ id, label, text, onSave, onClose }: Props) {
  const draft = useDraft<{ text?: string }>(`edit.${id}`, {});
  const frameRef = useRef<HTMLDivElement>(null);
  function closeEditor() {
    draft.clear();
    onClose();
  }
  return (
    <Form
      submitLabel="Save"
      onCancel={closeEditor}
      onSubmit={() => onSave(draft.getCurrent().text ?? text).then(closeEditor)}
    >
      <div ref={frameRef} className="input-frame">
        <Editor
          label={label}
          placeholderText="Write in Markdown…"
          autoFocus
          value={draft.value.text ?? text}
          onChange={(text) => draft.update({ text })}
          onSubmit={() => frameRef.current?.closest("form")?.requestSubmit()}
        />
      </div>
    </Form>
  );
}
