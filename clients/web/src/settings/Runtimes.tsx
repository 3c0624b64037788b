import { Monitor } from "lucide-react";
import { Link } from "wouter";
import { api } from "../api/client";
import { useAgents, useMe, useMembers, useRuntimes } from "../api/directory";
import type { Schemas } from "../api/types";
import { ConfirmButton } from "../ui/ActionButton";
import { CopyableText } from "../ui/CopyableText";
import { Checkbox, Field, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

async function createConnectCommand({ getText }: FormValues) {
  const { token } = await awaitDirectoryChange(api.POST("/v1/tokens", { body: { name: getText("name") } }));
  return (
    <>
      <p className="muted">
        On that computer, install a coding tool, and run <code>pip install .</code> in a clone of Callup. Then
        run this, and leave it running. It holds a token of yours, so keep it to yourself.
      </p>
      <CopyableText text={`echo ${token} | callup login ${location.origin} && callup runtime start`} />
    </>
  );
}

function RuntimeRow({ runtime }: { runtime: Schemas["Runtime"] }) {
  const me = useMe();
  const owner = useMembers().data?.find((member) => member.id === runtime.owner_id);
  const params = { path: { runtime_id: runtime.id } };
  const tools = runtime.tools?.map((tool) => `${tool.name} ${tool.version ?? ""}`.trim()).join(", ");
  const saveRuntime = ({ getText }: FormValues) =>
    awaitDirectoryChange(
      api.PATCH("/v1/runtimes/{runtime_id}", {
        params,
        body: { name: getText("name"), shared: getText("shared") !== "" },
      }),
    );
  return (
    <>
      <Monitor />
      <ItemLabel name={runtime.name}>
        {[owner?.name, runtime.shared ? "Shared" : "Private", tools === "" ? "No coding tool found" : tools]
          .filter(Boolean)
          .join(" · ")}
      </ItemLabel>
      <span className={`presence ${runtime.online ? "online" : ""}`}>
        {runtime.online ? "Online" : "Offline"}
      </span>
      {runtime.owner_id === me.id && (
        <FormDialogButton buttonLabel="Edit" title={`Edit ${runtime.name}`} onSave={saveRuntime}>
          <Field label="Name">
            <input name="name" defaultValue={runtime.name} required />
          </Field>
          <Checkbox
            name="shared"
            label="Share with the workspace"
            hint="Other members can then run their agents on this computer. Ending the sharing cancels those runs."
            defaultChecked={runtime.shared}
          />
        </FormDialogButton>
      )}
      {(runtime.owner_id === me.id || me.role !== "member") && (
        <ConfirmButton
          title={`Remove ${runtime.name}?`}
          description="Its agents have no runtime until they are given another."
          confirmLabel="Remove"
          action={() => awaitDirectoryChange(api.DELETE("/v1/runtimes/{runtime_id}", { params }))}
        >
          Remove
        </ConfirmButton>
      )}
    </>
  );
}

export function Runtimes() {
  const runtimes = useRuntimes();
  const hasNoAgents = useAgents().data?.length === 0;
  const action = (
    <FormDialogButton
      primary
      buttonLabel="Connect a computer"
      submitLabel="Show the command"
      onSave={createConnectCommand}
    >
      <Field label="Name for its token" hint="Revoking it under Tokens disconnects the computer.">
        <input name="name" defaultValue="My computer" required />
      </Field>
    </FormDialogButton>
  );
  return (
    <Section title="Runtimes" description="The computers that agents work on." action={action}>
      <ItemList query={runtimes} emptyText="No computer is connected yet. It takes one command.">
        {(runtime) => <RuntimeRow runtime={runtime} />}
      </ItemList>
      {hasNoAgents && !!runtimes.data?.length && (
        <p>
          Next, <Link href="/settings/agents/new">create an agent</Link> to work on it.
        </p>
      )}
    </Section>
  );
}
