import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, unwrapResponse } from "../api/client";
import { passwordQuery, useMe, useSessions } from "../api/directory";
import { NewPasswordField } from "../auth/SignIn";
import { ActionButton } from "../ui/ActionButton";
import { CopyableText } from "../ui/CopyableText";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Field, Form, type FormValues } from "../ui/Form";
import { formatDateTime } from "../ui/Time";
import { clearAllDrafts } from "../ui/useDraft";
import { awaitDirectoryChange, ItemLabel, ItemList, Section } from "./Section";

function PasswordSection() {
  const { data: password, error } = useQuery(passwordQuery);
  async function savePassword({ getText }: FormValues, form: HTMLFormElement) {
    await awaitDirectoryChange(
      api.PUT("/v1/me/password", {
        body: { password: getText("password"), current: getText("current") || null },
      }),
    );
    form.reset();
  }
  return (
    <Section
      title="Password"
      description="With your name, it signs you in on any device. Changing it signs your other devices out."
    >
      <ErrorMessage error={error} />
      {password && (
        <Form
          submitLabel={password.set ? "Change password" : "Set password"}
          successMessage="Saved"
          onSubmit={savePassword}
        >
          {password.set && (
            <Field label="Current password">
              <input name="current" type="password" autoComplete="current-password" required />
            </Field>
          )}
          <NewPasswordField label="New password" />
        </Form>
      )}
    </Section>
  );
}

function DevicesSection() {
  const [link, setLink] = useState("");
  async function createSignInLink() {
    const { code } = await unwrapResponse(api.POST("/v1/sign-in-links"));
    setLink(`${location.origin}/sign-in#${code}`);
  }
  const revokeSession = (sessionId: string) =>
    api.DELETE("/v1/sessions/{session_id}", { params: { path: { session_id: sessionId } } });
  async function signOut(id: string) {
    await revokeSession(id);
    clearAllDrafts();
    location.assign("/");
  }
  return (
    <Section
      title="Devices"
      description="Where you are signed in."
      action={<ActionButton action={createSignInLink}>Sign in on another device</ActionButton>}
    >
      {link && (
        <div className="panel">
          <p>Open this link there within 15 minutes. It works once, and signs in whoever opens it as you.</p>
          <CopyableText text={link} />
        </div>
      )}
      <ItemList query={useSessions()}>
        {(session) => (
          <>
            <ItemLabel name={session.name}>Signed in {formatDateTime(session.created_at)}</ItemLabel>
            {session.current && <span className="tag">This device</span>}
            {session.current ? (
              <ActionButton action={() => signOut(session.id)}>Sign out</ActionButton>
            ) : (
              <ActionButton action={() => awaitDirectoryChange(revokeSession(session.id))}>
                Revoke
              </ActionButton>
            )}
          </>
        )}
      </ItemList>
    </Section>
  );
}

export function Account() {
  const me = useMe();
  return (
    <>
      <Section title="Profile">
        <Form
          submitLabel="Save"
          successMessage="Saved"
          onSubmit={({ getText }) =>
            awaitDirectoryChange(api.PATCH("/v1/me", { body: { name: getText("name") } }))
          }
        >
          <Field label="Name" hint="Others @-mention you by it, and you sign in with it.">
            <input name="name" defaultValue={me.name} autoComplete="username" required />
          </Field>
        </Form>
      </Section>
      <PasswordSection />
      <DevicesSection />
    </>
  );
}
