import { api } from "../api/client";
import { useMe } from "../api/directory";
import { Field, Form, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, Section } from "./Section";

export function Workspace() {
  const { workspace } = useMe();
  const saveWorkspace = ({ getText }: FormValues) =>
    awaitDirectoryChange(
      api.PATCH("/v1/workspace", {
        body: { name: getText("name"), max_hops: getText("hops") ? Number(getText("hops")) : null },
      }),
    );
  return (
    <Section
      title="Workspace"
      description={`Its issues are numbered ${workspace.issue_prefix}-1, ${workspace.issue_prefix}-2 and so on. Admins change these settings.`}
    >
      <Form submitLabel="Save" successMessage="Saved" onSubmit={saveWorkspace}>
        <Field label="Name">
          <input name="name" defaultValue={workspace.name} required />
        </Field>
        <Field
          label="Longest chain of agents"
          hint="After this many turns of agents triggering agents, the next waits for a person. Leave it empty for no limit."
        >
          <input name="hops" type="number" min={1} defaultValue={workspace.max_hops ?? ""} />
        </Field>
      </Form>
    </Section>
  );
}
