import { useEffect } from "react";

const ROW_OFFSETS: Record<string, number> = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };

/** Finds the element with `data-key`: in the batch bar, else in the focused row, else outside any row. */
function findShortcutTarget(key: string) {
  const selector = `[data-key="${CSS.escape(key)}"]`;
  return (
    document.querySelector<HTMLElement>(`.batch ${selector}`) ??
    document.activeElement?.closest("[data-row]")?.querySelector<HTMLElement>(selector) ??
    document.querySelector<HTMLElement>(`${selector}:not([data-row] *)`)
  );
}

function moveFocus(offset: number) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const focusedIndex = rows.findIndex((row) => row.contains(document.activeElement));
  const link = rows[focusedIndex < 0 ? 0 : focusedIndex + offset]?.querySelector("a");
  link?.focus();
  return rows.length > 0;
}

function activateShortcut(key: string) {
  const offset = ROW_OFFSETS[key];
  if (offset) return moveFocus(offset);
  const element = findShortcutTarget(key);
  if (element?.matches("[type=search]")) element.focus();
  else element?.click();
  return element !== null;
}

/** Binds single keys, and sequences that start with G, to the elements with a matching `data-key`. */
export function useKeyboardShortcuts() {
  useEffect(() => {
    let prefix = "";
    function handleKeyDown(event: KeyboardEvent) {
      if (
        event.defaultPrevented ||
        event.isComposing ||
        document.querySelector("dialog[open], :popover-open")
      )
        return;
      const target = event.target as HTMLElement;
      const activeField = target.closest("input:not([type=checkbox]), textarea, select, [contenteditable]");
      let isHandled = false;
      if (event.metaKey || event.ctrlKey) isHandled = activateShortcut(`mod+${event.key}`);
      else if (activeField && event.key === "Escape") target.blur();
      else if (!activeField && !event.altKey) isHandled = activateShortcut(prefix + event.key);
      prefix = !activeField && !isHandled && event.key === "g" ? "g " : "";
      if (isHandled) event.preventDefault();
    }
    document.addEventListener("keydown", handleKeyDown);
    return () => document.removeEventListener("keydown", handleKeyDown);
  }, []);
}

export const MODIFIER_KEY_LABEL = /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";
