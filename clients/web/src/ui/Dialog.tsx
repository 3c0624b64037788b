import { X } from "lucide-react";
import { type ReactNode, useId, useLayoutEffect, useRef } from "react";

type Props = { title: string; onClose: () => void; variant?: "wide" | "palette"; children: ReactNode };

/** A modal dialog that is open while mounted. Its `data-focus` element gets the initial focus. */
export function Dialog({ title, onClose, variant, children }: Props) {
  const dialogRef = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const element = dialogRef.current;
    element?.showModal();
    const preferredFocus = element?.querySelector<HTMLElement>("[data-focus]");
    (preferredFocus ?? element?.querySelector<HTMLElement>("input, textarea, select"))?.focus();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialogRef} className={`dialog ${variant ?? ""}`} aria-labelledby={titleId} onClose={onClose}>
      <div className="dialog-head">
        <h2 id={titleId}>{title}</h2>
        <button type="button" className="icon-button" aria-label="Close" onClick={onClose}>
          <X />
        </button>
      </div>
      {children}
    </dialog>
  );
}
