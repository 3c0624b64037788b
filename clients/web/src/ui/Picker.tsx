import { autoUpdate, computePosition, flip, offset, shift } from "@floating-ui/dom";
import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";
import { Combobox, type Option } from "./Combobox";

export const isTouchDevice = () => matchMedia("(pointer: coarse)").matches;

export type PickerButtonProps = { className?: string; shortcut?: string; children: ReactNode };

type Props = PickerButtonProps & {
  /** The accessible name is `label`, followed by the current `value`. */
  label: string;
  value?: string;
  /** The options, or a render function that is called only while the popover is open. */
  options: Option[] | ((closePopover: () => void) => ReactNode);
};

/** A button that opens a combobox in a popover. */
export function Picker({ label, value, options, className = "chip", shortcut, children }: Props) {
  const id = useId();
  const buttonRef = useRef<HTMLButtonElement>(null);
  const popoverRef = useRef<HTMLDivElement>(null);
  const [isOpen, setOpen] = useState(false);
  const closePopover = () => popoverRef.current?.hidePopover();
  useLayoutEffect(() => {
    const [anchor, panel] = [buttonRef.current, popoverRef.current];
    if (!isOpen || !anchor || !panel) return;
    // The input renders before the popover is shown, and can be focused only on the next frame.
    // On touch devices, focus would open a virtual keyboard over the list.
    if (!isTouchDevice())
      requestAnimationFrame(() => panel.querySelector("input")?.focus({ preventScroll: true }));
    return autoUpdate(anchor, panel, async () => {
      const middleware = [offset(4), flip(), shift({ padding: 8, crossAxis: true })];
      const position = await computePosition(anchor, panel, {
        strategy: "fixed",
        placement: "bottom-start",
        middleware,
      });
      panel.style.translate = `${Math.round(position.x)}px ${Math.round(position.y)}px`;
    });
  }, [isOpen]);
  const accessibleName = value ? `${label}: ${value}` : label;
  return (
    <>
      <button
        ref={buttonRef}
        type="button"
        className={className}
        aria-label={accessibleName}
        aria-haspopup="listbox"
        aria-expanded={isOpen}
        title={shortcut ? `${accessibleName} (${shortcut.toUpperCase()})` : accessibleName}
        data-key={shortcut}
        popoverTarget={id}
      >
        {children}
      </button>
      <div
        ref={popoverRef}
        id={id}
        popover="auto"
        className="popover"
        onBeforeToggle={(event) => setOpen(event.newState === "open")}
      >
        {isOpen &&
          (Array.isArray(options) ? (
            <Combobox label={label} options={options} onClose={closePopover} />
          ) : (
            options(closePopover)
          ))}
      </div>
    </>
  );
}
