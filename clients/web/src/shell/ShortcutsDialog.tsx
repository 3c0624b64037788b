import { Dialog } from "../ui/Dialog";
import { MAIN_NAVIGATION, WORKSPACE_NAVIGATION } from "./navigation";
import { MODIFIER_KEY_LABEL } from "./shortcuts";

const SHORTCUTS = [
  ["Find anything", `${MODIFIER_KEY_LABEL} K`],
  ["New issue", "C"],
  ["Search the list", "/"],
  ["Next or previous row", "J K"],
  ["Select the row", "X"],
  ["Status, priority, assignee", "S P A"],
  ["Write a comment", "R"],
  ["Edit the description", "E"],
  ["Send", `${MODIFIER_KEY_LABEL} Enter`],
  ["Leave the field, or close", "Esc"],
  ...[...MAIN_NAVIGATION, ...WORKSPACE_NAVIGATION].flatMap(({ label, shortcut }) =>
    shortcut ? [[`Go to ${label}`, shortcut.toUpperCase()]] : [],
  ),
];

export function ShortcutsDialog({ onClose }: { onClose: () => void }) {
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose}>
      <dl className="shortcuts">
        {SHORTCUTS.map(([description, keys]) => (
          <div key={description}>
            <dt>{description}</dt>
            <dd>
              {keys?.split(" ").map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
    </Dialog>
  );
}
