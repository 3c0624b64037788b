import { useMutation } from "@tanstack/react-query";
import { ChevronDown } from "lucide-react";
import { api } from "../api/client";
import { useInvitations, useMe, useMembers } from "../api/directory";
import { toSentenceCase } from "../api/labels";
import type { Schemas } from "../api/types";
import { ActionButton, ConfirmButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { CopyableText } from "../ui/CopyableText";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Checkbox, type FormValues } from "../ui/Form";
import { Picker } from "../ui/Picker";
import { formatDateTime } from "../ui/Time";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

type Member = Schemas["Member"];

function MemberControls({ member }: { member: Member }) {
  const params = { path: { member_id: member.id } };
  const roleMutation = useMutation({
    mutationFn: (role: Member["role"]) =>
      awaitDirectoryChange(api.PATCH("/v1/members/{member_id}", { params, body: { role } })),
  });
  const options = (["owner", "admin", "member"] as const).map((role) => ({
    id: role,
    label: toSentenceCase(role),
    selected: role === member.role,
    onSelect: () => roleMutation.mutate(role),
  }));
  return (
    <>
      <Picker
        label={`Role of ${member.name}`}
        value={toSentenceCase(member.role)}
        className="button"
        options={options}
      >
        {toSentenceCase(member.role)} <ChevronDown />
      </Picker>
      <ConfirmButton
        title={`Remove ${member.name}?`}
        description="They are signed out everywhere, and runs that wait on their behalf will not start."
        confirmLabel="Remove"
        action={() => awaitDirectoryChange(api.DELETE("/v1/members/{member_id}", { params }))}
      >
        Remove
      </ConfirmButton>
      <ErrorMessage error={roleMutation.error} />
    </>
  );
}

async function createInvitation({ getText }: FormValues) {
  const role = getText("role") === "admin" ? "admin" : "member";
  const { code, expires_at } = await awaitDirectoryChange(api.POST("/v1/invitations", { body: { role } }));
  return (
    <>
      <p className="muted">
        Send this link to one person. It works once, until {formatDateTime(expires_at)}, and is not shown
        again.
      </p>
      <CopyableText text={`${location.origin}/join#${code}`} />
    </>
  );
}

function Invitations() {
  const action = (
    <FormDialogButton
      primary
      buttonLabel="Invite someone"
      submitLabel="Make a link"
      onSave={createInvitation}
    >
      <Checkbox
        type="radio"
        name="role"
        value="member"
        label="Member"
        hint="Works on issues, and makes agents of their own."
        defaultChecked
      />
      <Checkbox
        type="radio"
        name="role"
        value="admin"
        label="Admin"
        hint="Also manages members and sees every agent, with no extra right to run one."
      />
    </FormDialogButton>
  );
  return (
    <Section
      title="Invitations"
      description="People join by a link, and choose their own name and password."
      action={action}
    >
      <ItemList query={useInvitations()} emptyText="No invitation is open.">
        {({ id, role, expires_at }) => (
          <>
            <ItemLabel name={`Invitation as ${role}`}>Open until {formatDateTime(expires_at)}</ItemLabel>
            <ActionButton
              action={() =>
                awaitDirectoryChange(
                  api.DELETE("/v1/invitations/{invitation_id}", { params: { path: { invitation_id: id } } }),
                )
              }
            >
              Revoke
            </ActionButton>
          </>
        )}
      </ItemList>
    </Section>
  );
}

export function Members() {
  const me = useMe();
  const isAdmin = me.role !== "member";
  return (
    <>
      <Section title="Members" description={isAdmin ? undefined : "Admins invite people and give out roles."}>
        <ItemList query={useMembers()}>
          {(member) => (
            <>
              <Avatar entity={{ ...member, type: "member" }} />
              <ItemLabel name={member.name}>Joined {formatDateTime(member.created_at)}</ItemLabel>
              {isAdmin && member.id !== me.id ? (
                <MemberControls member={member} />
              ) : (
                <span className="tag">{toSentenceCase(member.role)}</span>
              )}
            </>
          )}
        </ItemList>
      </Section>
      {isAdmin && <Invitations />}
    </>
  );
}
