import { acceptCompletion } from "@codemirror/autocomplete";
import { history, historyKeymap, insertNewline, standardKeymap } from "@codemirror/commands";
import { Annotation } from "@codemirror/state";
import { EditorView, keymap, placeholder, tooltips } from "@codemirror/view";
import { type RefObject, useLayoutEffect, useRef } from "react";
import { isTouchDevice } from "../ui/Picker";
import { mentionExtensions } from "./mentions";

type Props = {
  label: string;
  placeholderText: string;
  value: string;
  /** `isCompletion` is true if the change came from mention autocompletion. */
  onChange: (text: string, isCompletion: boolean) => void;
  onSubmit: () => void;
  onFiles?: (files: File[]) => void;
  /** Disables mentions. Enter submits, and Shift+Enter inserts a newline. */
  isChat?: boolean;
  autoFocus?: boolean;
  viewRef?: RefObject<EditorView | null>;
};

const externalUpdate = Annotation.define<true>();
const nonce = document.querySelector<HTMLMetaElement>("meta[property=csp-nonce]")?.nonce ?? "";

function createExtensions(propsRef: RefObject<Props>) {
  const handleSubmit = () => {
    propsRef.current.onSubmit();
    return true;
  };
  const handleFiles = (data: DataTransfer | null) => {
    if (!data?.files.length || !propsRef.current.onFiles) return false;
    propsRef.current.onFiles([...data.files]);
    return true;
  };
  return [
    propsRef.current.isChat ? [] : mentionExtensions,
    history(),
    keymap.of([
      { key: "Mod-Enter", run: handleSubmit },
      {
        key: "Enter",
        run: propsRef.current.isChat && !isTouchDevice() ? handleSubmit : insertNewline,
        shift: insertNewline,
      },
      { key: "Tab", run: acceptCompletion },
      ...standardKeymap,
      ...historyKeymap,
    ]),
    placeholder(propsRef.current.placeholderText),
    tooltips({ position: "fixed" }),
    EditorView.lineWrapping,
    EditorView.cspNonce.of(nonce),
    EditorView.contentAttributes.of({
      "aria-label": propsRef.current.label,
      spellcheck: "true",
      autocorrect: "on",
      autocapitalize: "sentences",
      tabindex: "0",
    }),
    EditorView.domEventHandlers({
      paste: (event) => handleFiles(event.clipboardData),
      drop: (event) => handleFiles(event.dataTransfer),
    }),
    EditorView.updateListener.of(({ docChanged, transactions, state }) => {
      if (!docChanged || transactions.some((transaction) => transaction.annotation(externalUpdate))) return;
      propsRef.current.onChange(
        state.doc.toString(),
        transactions.some((transaction) => transaction.isUserEvent("input.complete")),
      );
    }),
  ];
}

/** A Markdown editor with mention autocompletion. */
export function Editor(props: Props) {
  const parentRef = useRef<HTMLDivElement>(null);
  const localViewRef = useRef<EditorView>(null);
  const viewRef = props.viewRef ?? localViewRef;
  const propsRef = useRef(props);
  propsRef.current = props;
  useLayoutEffect(() => {
    const { value, autoFocus } = propsRef.current;
    const editor = new EditorView({
      parent: parentRef.current as HTMLElement,
      doc: value,
      extensions: createExtensions(propsRef),
    });
    editor.dispatch({ selection: { anchor: editor.state.doc.length } });
    viewRef.current = editor;
    if (autoFocus) editor.focus();
    return () => editor.destroy();
  }, [viewRef]);
  useLayoutEffect(() => {
    const editor = viewRef.current;
    if (!editor || editor.state.doc.toString() === props.value) return;
    const insert = editor.state.toText(props.value);
    editor.dispatch({
      changes: { from: 0, to: editor.state.doc.length, insert },
      selection: { anchor: insert.length },
      annotations: externalUpdate.of(true),
    });
  }, [viewRef, props.value]);
  return <div ref={parentRef} className="editor" />;
}
