import { useMutation } from "@tanstack/react-query";
import { Check } from "lucide-react";
import { cloneElement, type FormEvent, type ReactElement, type ReactNode, useId, useRef } from "react";
import { ErrorMessage } from "./ErrorMessage";

export type FormValues = { getText(name: string): string; getAll(name: string): string[] };

type Props = {
  submitLabel: string;
  onSubmit: (values: FormValues, form: HTMLFormElement) => Promise<unknown>;
  onCancel?: () => void;
  /** Shown after a successful submission, for a form that stays mounted. */
  successMessage?: string;
  danger?: boolean;
  children: ReactNode;
};

/** A form that prevents concurrent submissions. On failure it shows the error and keeps the input. */
export function Form({ submitLabel, onSubmit, onCancel, successMessage, danger, children }: Props) {
  const isSubmittingRef = useRef(false);
  const mutation = useMutation({
    mutationFn(form: HTMLFormElement) {
      const data = new FormData(form);
      return onSubmit(
        { getText: (name) => String(data.get(name) ?? ""), getAll: (name) => data.getAll(name).map(String) },
        form,
      );
    },
    onSettled() {
      isSubmittingRef.current = false;
    },
  });
  function handleSubmit(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    // A form in a dialog may be nested in another form.
    event.stopPropagation();
    if (!isSubmittingRef.current) mutation.mutate(event.currentTarget);
    isSubmittingRef.current = true;
  }
  return (
    <form className="form" onSubmit={handleSubmit} onInput={() => mutation.isSuccess && mutation.reset()}>
      {children}
      <ErrorMessage error={mutation.error} />
      <div className="form-actions">
        {successMessage && mutation.isSuccess && (
          <span className="saved" role="status">
            <Check /> {successMessage}
          </span>
        )}
        {onCancel && (
          <button type="button" className="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button
          type="submit"
          className={`button ${danger ? "danger" : "primary"}`}
          disabled={mutation.isPending}
        >
          {submitLabel}
        </button>
      </div>
    </form>
  );
}

type Control = ReactElement<{ id?: string; "aria-describedby"?: string }>;

export function Field({ label, hint, children }: { label: string; hint?: string; children: Control }) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {cloneElement(children, { id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

type CheckboxProps = { label: string; hint?: string } & React.InputHTMLAttributes<HTMLInputElement>;

/** A labelled checkbox, or a radio button with `type="radio"`. */
export function Checkbox({ label, hint, ...inputProps }: CheckboxProps) {
  return (
    <label className="checkbox">
      <input type="checkbox" {...inputProps} />
      <span>
        {label}
        {hint && <small>{hint}</small>}
      </span>
    </label>
  );
}
