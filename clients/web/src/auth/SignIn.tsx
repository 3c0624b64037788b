import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import { ApiError, api } from "../api/client";
import logoUrl from "../shell/logo.svg";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Field, Form, type FormValues } from "../ui/Form";

/** The code is in the URL fragment, which is not sent to servers or proxies and so is not logged. */
const getLinkCode = () => location.hash.slice(1);

// A full reload clears the previous member's data from memory, and `replace` removes the code from history.
const reloadAtRoot = () => location.replace("/");

export function AuthLayout({ title, children }: { title: string; children: ReactNode }) {
  return (
    <main className="auth-page">
      <img src={logoUrl} alt="" />
      <h1>{title}</h1>
      {children}
    </main>
  );
}

export function NewPasswordField({ label }: { label: string }) {
  return (
    <Field label={label} hint="At least 10 characters. A few words in a row work well.">
      <input name="password" type="password" autoComplete="new-password" required />
    </Field>
  );
}

export function SignIn() {
  const [needsWorkspace, setNeedsWorkspace] = useState(false);
  async function signIn({ getText }: FormValues) {
    const body = {
      name: getText("name"),
      password: getText("password"),
      workspace: getText("workspace") || null,
    };
    try {
      await api.POST("/v1/sessions", { body });
    } catch (error) {
      if (error instanceof ApiError && error.code === "which_workspace") setNeedsWorkspace(true);
      throw error;
    }
    location.reload();
  }
  return (
    <AuthLayout title="Sign in to Callup">
      <Form submitLabel="Sign in" onSubmit={signIn}>
        <Field label="Name">
          <input name="name" autoComplete="username" autoCapitalize="none" required />
        </Field>
        <Field label="Password">
          <input name="password" type="password" autoComplete="current-password" required />
        </Field>
        {needsWorkspace && (
          <Field label="Workspace">
            <input name="workspace" required />
          </Field>
        )}
      </Form>
      <p className="muted">
        No password? On a device where you are signed in, make a link under Settings → Account. New here? Ask
        an admin for an invitation, or <Link href="/join">enter its code</Link>.
      </p>
    </AuthLayout>
  );
}

export function Join() {
  async function acceptInvitation({ getText }: FormValues) {
    const body = {
      code: getLinkCode() || getText("code"),
      name: getText("name"),
      password: getText("password"),
    };
    await api.POST("/v1/sessions/join", { body });
    reloadAtRoot();
  }
  return (
    <AuthLayout title="Join your team on Callup">
      <Form submitLabel="Join" onSubmit={acceptInvitation}>
        {!getLinkCode() && (
          <Field label="Invitation code">
            <input name="code" autoComplete="off" required />
          </Field>
        )}
        <Field label="Name" hint="Others @-mention you by it, and you sign in with it.">
          <input name="name" autoComplete="username" required />
        </Field>
        <NewPasswordField label="Password" />
      </Form>
      <p className="muted">
        Already a member? <Link href="/">Sign in</Link>
      </p>
    </AuthLayout>
  );
}

export function SignInLink() {
  const { error } = useQuery({
    queryKey: ["link"],
    queryFn: () =>
      api.POST("/v1/sessions/link", { body: { code: getLinkCode() } }).then(() => reloadAtRoot() ?? null),
  });
  return (
    <AuthLayout title={error ? "This link did not work" : "Signing you in…"}>
      <ErrorMessage error={error} />
      {error && <Link href="/">Go on without it</Link>}
    </AuthLayout>
  );
}
