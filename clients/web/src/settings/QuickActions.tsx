import { Zap } from "lucide-react";
import { api } from "../api/client";
import { useAgents, useQuickActions, useSquads } from "../api/directory";
import type { Schemas } from "../api/types";
import { ConfirmButton } from "../ui/ActionButton";
import { Checkbox, Field, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

type QuickAction = Schemas["QuickAction"];

function parseQuickActionForm({ getText }: FormValues) {
  const [type, id = ""] = getText("target").split(" ");
  return {
    name: getText("name"),
    body: getText("body"),
    target: { type: type as "agent" | "squad", id },
    shared: getText("shared") !== "",
  };
}

const formatTargetName = ({ target, target_gone }: QuickAction) =>
  `${target.name || "An agent that you cannot see"}${target_gone ? " (archived)" : ""}`;

function QuickActionFields({ action }: { action?: QuickAction }) {
  const targets = new Map<string, string>([
    ...(useAgents().data ?? []).map(({ id, name }) => [`agent ${id}`, name] as const),
    ...(useSquads().data ?? []).map(({ id, name }) => [`squad ${id}`, name] as const),
  ]);
  const currentTarget = action && `${action.target.type} ${action.target.id}`;
  if (currentTarget) targets.set(currentTarget, formatTargetName(action));
  return (
    <>
      <Field label="Name">
        <input name="name" placeholder="Review" defaultValue={action?.name} required />
      </Field>
      <Field label="Target">
        <select name="target" defaultValue={currentTarget} required>
          {[...targets].map(([value, name]) => (
            <option key={value} value={value}>
              {name}
            </option>
          ))}
        </select>
      </Field>
      <Field label="Request" hint="It is posted as your comment, after a mention of the target.">
        <textarea name="body" defaultValue={action?.body} required />
      </Field>
      <Checkbox
        name="shared"
        label="Share with the workspace"
        hint="That gives nobody the right to run its agent."
        defaultChecked={action?.shared}
      />
    </>
  );
}

function QuickActionRow({ action }: { action: QuickAction }) {
  const params = { path: { action_id: action.id } };
  return (
    <>
      <Zap />
      <ItemLabel name={action.name}>
        {formatTargetName(action)} · {action.shared ? "Shared" : "Only yours"}
      </ItemLabel>
      {action.target_gone && <span className="tag note">Needs another target</span>}
      {action.can_manage && (
        <>
          <FormDialogButton
            buttonLabel="Edit"
            title={`Edit ${action.name}`}
            onSave={(values) =>
              awaitDirectoryChange(
                api.PATCH("/v1/quick-actions/{action_id}", { params, body: parseQuickActionForm(values) }),
              )
            }
          >
            <QuickActionFields action={action} />
          </FormDialogButton>
          <ConfirmButton
            title={`Delete ${action.name}?`}
            description="The comments that it has posted stay."
            confirmLabel="Delete"
            action={() => awaitDirectoryChange(api.DELETE("/v1/quick-actions/{action_id}", { params }))}
          >
            Delete
          </ConfirmButton>
        </>
      )}
    </>
  );
}

export function QuickActions() {
  const createButton = (
    <FormDialogButton
      primary
      buttonLabel="New quick action"
      submitLabel="Create"
      onSave={(values) =>
        awaitDirectoryChange(api.POST("/v1/quick-actions", { body: parseQuickActionForm(values) }))
      }
    >
      <QuickActionFields />
    </FormDialogButton>
  );
  return (
    <Section
      title="Quick actions"
      description="Requests that you make often, one click away above every comment box."
      action={createButton}
    >
      <ItemList query={useQuickActions()} emptyText="No quick actions yet.">
        {(action) => <QuickActionRow action={action} />}
      </ItemList>
    </Section>
  );
}
