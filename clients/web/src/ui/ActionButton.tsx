import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Dialog } from "./Dialog";
import { ErrorMessage } from "./ErrorMessage";
import { Form } from "./Form";

type Props = { action: () => Promise<unknown>; className?: string; label?: string; children: ReactNode };

/** A button that runs an async `action`, and renders its error next to itself. */
export function ActionButton({
  action,
  className = "button",
  label,
  autoFocus,
  children,
}: Props & { autoFocus?: boolean }) {
  const mutation = useMutation({ mutationFn: action });
  return (
    <>
      <button
        type="button"
        className={className}
        aria-label={label}
        title={label}
        data-focus={autoFocus}
        disabled={mutation.isPending}
        onClick={() => mutation.mutate()}
      >
        {children}
      </button>
      <ErrorMessage error={mutation.error} />
    </>
  );
}

type ConfirmationProps = { title: string; description: string; confirmLabel: string };

/** A button for a destructive `action`, which runs after confirmation in a dialog. */
export function ConfirmButton({
  action,
  className = "button",
  label,
  children,
  ...confirmation
}: Props & ConfirmationProps) {
  const [isConfirming, setConfirming] = useState(false);
  const closeDialog = () => setConfirming(false);
  return (
    <>
      <button
        type="button"
        className={className}
        aria-label={label}
        title={label}
        onClick={() => setConfirming(true)}
      >
        {children}
      </button>
      {isConfirming && (
        <Dialog title={confirmation.title} onClose={closeDialog}>
          <Form
            submitLabel={confirmation.confirmLabel}
            danger
            onCancel={closeDialog}
            onSubmit={() => action().then(closeDialog)}
          >
            <p className="muted">{confirmation.description}</p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
