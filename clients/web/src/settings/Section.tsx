import type { UseQueryResult } from "@tanstack/react-query";
import { isValidElement, type ReactNode, useState } from "react";
import { emitEvent } from "../api/liveEvents";
import { Dialog } from "../ui/Dialog";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Form, type FormValues } from "../ui/Form";

/** Awaits a write to the directory, then emits `directory.updated` so that the lists are refetched. */
export async function awaitDirectoryChange<T>(request: Promise<{ data?: T }>): Promise<T> {
  const { data } = await request;
  emitEvent("directory.updated");
  return data as T;
}

type SectionProps = { title: string; description?: string; action?: ReactNode; children?: ReactNode };

export function Section({ title, description, action, children }: SectionProps) {
  return (
    <section className="section" aria-label={title}>
      <div className="section-head">
        <div className="grow">
          <h2>{title}</h2>
          {description && <p className="muted">{description}</p>}
        </div>
        {action}
      </div>
      {children}
    </section>
  );
}

type ItemListProps<T> = { query: UseQueryResult<T[]>; emptyText?: string; children: (item: T) => ReactNode };

const PAGE_SIZE = 100;

export function ItemList<T extends { id: string; name?: string }>({
  query,
  emptyText,
  children,
}: ItemListProps<T>) {
  const [searchText, setSearchText] = useState("");
  const [visibleCount, setVisibleCount] = useState(PAGE_SIZE);
  const normalizedSearch = searchText.trim().toLocaleLowerCase();
  const matches = query.data?.filter(({ name = "" }) => name.toLocaleLowerCase().includes(normalizedSearch));
  return (
    <>
      <ErrorMessage error={query.error} />
      {(searchText || (query.data?.length ?? 0) > PAGE_SIZE) && (
        <input
          type="search"
          aria-label="Find by name"
          placeholder="Find by name"
          value={searchText}
          onChange={(event) => setSearchText(event.target.value)}
        />
      )}
      {matches && (
        <ul className="items">
          {matches.slice(0, visibleCount).map((item) => (
            <li key={item.id}>{children(item)}</li>
          ))}
          {!matches.length && (
            <li className="muted">{normalizedSearch ? "Nothing has that name." : emptyText}</li>
          )}
          {matches.length > visibleCount && (
            <li>
              <button
                type="button"
                className="button"
                onClick={() => setVisibleCount(visibleCount + PAGE_SIZE)}
              >
                Show more ({matches.length - visibleCount} left)
              </button>
            </li>
          )}
        </ul>
      )}
    </>
  );
}

export function ItemLabel({ name, children }: { name: ReactNode; children?: ReactNode }) {
  return (
    <div className="item-label">
      <strong>{name}</strong>
      {children && <small>{children}</small>}
    </div>
  );
}

type FormDialogButtonProps = {
  /** The button's text, and the default `title` of the dialog. */
  buttonLabel: string;
  title?: string;
  submitLabel?: string;
  primary?: boolean;
  /** If this resolves to an element, the element replaces the form, for example to show a one-time secret. */
  onSave: (values: FormValues) => Promise<unknown>;
  children: ReactNode;
};

/** A button that opens a form in a dialog. */
export function FormDialogButton({
  buttonLabel,
  title = buttonLabel,
  submitLabel = "Save",
  primary,
  onSave,
  children,
}: FormDialogButtonProps) {
  const [content, setContent] = useState<"form" | ReactNode>(null);
  const closeDialog = () => setContent(null);
  const handleSaved = (result: unknown) => setContent(isValidElement(result) ? result : null);
  return (
    <>
      <button
        type="button"
        className={primary ? "button primary" : "button"}
        aria-label={title}
        onClick={() => setContent("form")}
      >
        {buttonLabel}
      </button>
      {content && (
        <Dialog title={title} onClose={closeDialog}>
          {content === "form" ? (
            <Form
              submitLabel={submitLabel}
              onCancel={closeDialog}
              onSubmit={(values) => onSave(values).then(handleSaved)}
            >
              {children}
            </Form>
          ) : (
            content
          )}
        </Dialog>
      )}
    </>
  );
}
