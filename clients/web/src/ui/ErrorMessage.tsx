import { CircleAlert } from "lucide-react";

/** An inline error message. Renders nothing if `error` is empty. */
export function ErrorMessage({ error }: { error: Error | string | null | undefined }) {
  if (!error) return null;
  return (
    <p className="error-message" role="alert">
      <CircleAlert />
      <span>{typeof error === "string" ? error : error.message}</span>
    </p>
  );
}
