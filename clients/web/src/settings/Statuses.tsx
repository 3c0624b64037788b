import { api } from "../api/client";
import { useStatuses } from "../api/directory";
import { formatStatusName } from "../api/labels";
import type { Category, Status } from "../api/types";
import constants from "../generated/constants.json";
import { StatusIcon } from "../issues/icons";
import { ConfirmButton } from "../ui/ActionButton";
import { Field, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

const createStatus = ({ getText }: FormValues) =>
  awaitDirectoryChange(
    api.POST("/v1/statuses", { body: { name: getText("name"), category: getText("category") as Category } }),
  );

function CustomStatusRow({ status }: { status: Status }) {
  const params = { path: { status_id: status.id } };
  return (
    <>
      <ItemLabel name={status.name}>Behaves as {formatStatusName(status.category)}</ItemLabel>
      <FormDialogButton
        buttonLabel="Rename"
        title={`Rename ${status.name}`}
        onSave={({ getText }) =>
          awaitDirectoryChange(
            api.PATCH("/v1/statuses/{status_id}", { params, body: { name: getText("name") } }),
          )
        }
      >
        <Field label="Name">
          <input name="name" defaultValue={status.name} required />
        </Field>
      </FormDialogButton>
      <ConfirmButton
        title={`Delete ${status.name}?`}
        description="Its column leaves the board."
        confirmLabel="Delete"
        action={() => awaitDirectoryChange(api.DELETE("/v1/statuses/{status_id}", { params }))}
      >
        Delete
      </ConfirmButton>
    </>
  );
}

export function Statuses() {
  const action = (
    <FormDialogButton primary buttonLabel="New status" submitLabel="Create" onSave={createStatus}>
      <Field label="Name">
        <input name="name" required />
      </Field>
      <Field
        label="Category"
        hint="It behaves as its category does. Assigning an issue in Backlog starts no run."
      >
        <select name="category">
          {constants.categories.map((category) => (
            <option key={category} value={category}>
              {formatStatusName(category)}
            </option>
          ))}
        </select>
      </Field>
    </FormDialogButton>
  );
  return (
    <Section title="Statuses" description="Each is a column of the board." action={action}>
      <ItemList query={useStatuses()}>
        {(status) => (
          <>
            <StatusIcon category={status.category} />
            {status.id === status.category ? (
              <ItemLabel name={formatStatusName(status.name)} />
            ) : (
              <CustomStatusRow status={status} />
            )}
          </>
        )}
      </ItemList>
    </Section>
  );
}
