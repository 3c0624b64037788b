import { useState } from "react";
import { api } from "../api/client";
import { useRuntimes, useTokens } from "../api/directory";
import type { Schemas } from "../api/types";
import { CopyableText } from "../ui/CopyableText";
import { Dialog } from "../ui/Dialog";
import { Checkbox, Field, Form, type FormValues } from "../ui/Form";
import { formatDateTime } from "../ui/Time";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

async function createToken({ getText }: FormValues) {
  const { token } = await awaitDirectoryChange(api.POST("/v1/tokens", { body: { name: getText("name") } }));
  return (
    <>
      <p className="muted">Copy it now. It is not shown again.</p>
      <CopyableText text={token} />
    </>
  );
}

function RevokeToken({ token }: { token: Schemas["Token"] }) {
  const [isOpen, setOpen] = useState(false);
  const closeDialog = () => setOpen(false);
  const runtimes = useRuntimes().data;
  const runtimeNames = (token.runtime_ids ?? []).map(
    (id) => runtimes?.find((runtime) => runtime.id === id)?.name ?? id,
  );
  async function revokeToken({ getText }: FormValues) {
    const query = { keep_runtimes: runtimeNames.length > 0 && !getText("remove_runtimes") };
    await awaitDirectoryChange(
      api.DELETE("/v1/tokens/{token_id}", { params: { path: { token_id: token.id }, query } }),
    );
    closeDialog();
  }
  return (
    <>
      <button type="button" className="button" onClick={() => setOpen(true)}>
        Revoke
      </button>
      {isOpen && (
        <Dialog title={`Revoke ${token.name}?`} onClose={closeDialog}>
          <Form submitLabel="Revoke" danger onCancel={closeDialog} onSubmit={revokeToken}>
            <p className="muted">Any command, script or browser that uses it is signed out at once.</p>
            {runtimeNames.length ? (
              <Checkbox
                name="remove_runtimes"
                label={`Remove the runtimes that it registered: ${runtimeNames.join(", ")}`}
                hint="They are disconnected, their unfinished runs are cancelled, and their agents need another runtime."
                defaultChecked
              />
            ) : (
              <p className="muted">No runtime is registered with it, so none is disconnected.</p>
            )}
          </Form>
        </Dialog>
      )}
    </>
  );
}

export function Tokens() {
  const action = (
    <FormDialogButton primary buttonLabel="New token" submitLabel="Create" onSave={createToken}>
      <Field label="Name" hint="Say where you will use it.">
        <input name="name" required />
      </Field>
    </FormDialogButton>
  );
  return (
    <Section
      title="Tokens"
      description="A token lets the callup command or a script act as you. Each signed-in browser has one too."
      action={action}
    >
      <ItemList query={useTokens()} emptyText="You have no tokens.">
        {(token) => (
          <>
            <ItemLabel name={token.name}>
              {token.purpose === "session" ? "Signed in" : "Made"} {formatDateTime(token.created_at)}
            </ItemLabel>
            <RevokeToken token={token} />
          </>
        )}
      </ItemList>
    </Section>
  );
}
