import { api } from "../api/client";
import { useAgents, useArchivedSquads, useMembers, useSquads } from "../api/directory";
import { formatCount } from "../api/labels";
import type { NamedRef, Schemas } from "../api/types";
import { ActionButton, ConfirmButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { Checkbox, Field, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

type Squad = Schemas["Squad"];

const parseSquadForm = ({ getText, getAll }: FormValues) => ({
  name: getText("name"),
  leader_id: getText("leader"),
  instructions: getText("instructions"),
  members: (["agent", "member"] as const).flatMap((type) => getAll(type).map((id) => ({ type, id }))),
});

const updateSquad = (squadId: string, body: Schemas["SquadUpdate"]) =>
  awaitDirectoryChange(api.PATCH("/v1/squads/{squad_id}", { params: { path: { squad_id: squadId } }, body }));

const HIDDEN_AGENT_LABEL = "An agent that you cannot see";

function SquadFields({ squad }: { squad?: Squad }) {
  const agents = useAgents().data ?? [];
  const candidates: NamedRef[] = [
    ...(squad?.members ?? []),
    ...agents.map(({ id, name }) => ({ type: "agent" as const, id, name })),
    ...(useMembers().data ?? []).map(({ id, name }) => ({ type: "member" as const, id, name })),
  ];
  return (
    <>
      <Field label="Name">
        <input name="name" defaultValue={squad?.name} required />
      </Field>
      <Field label="Leader" hint="It starts first, and hands work to the others.">
        <select name="leader" defaultValue={squad?.leader_id} required>
          {squad && !agents.some(({ id }) => id === squad.leader_id) && (
            <option value={squad.leader_id}>{HIDDEN_AGENT_LABEL}</option>
          )}
          {agents.map((agent) => (
            <option key={agent.id} value={agent.id}>
              {agent.name}
            </option>
          ))}
        </select>
      </Field>
      <fieldset className="checkbox-group">
        <legend>Members</legend>
        {[...new Map(candidates.map((member) => [member.id, member])).values()].map(({ type, id, name }) => (
          <Checkbox
            key={id}
            name={type}
            value={id}
            label={name || HIDDEN_AGENT_LABEL}
            defaultChecked={squad?.members.some((member) => member.id === id)}
          />
        ))}
      </fieldset>
      <Field label="Instructions" hint="How the squad works, for its leader to follow.">
        <textarea name="instructions" defaultValue={squad?.instructions} />
      </Field>
    </>
  );
}

function SquadRow({ squad }: { squad: Squad }) {
  const leader = useAgents().data?.find((agent) => agent.id === squad.leader_id);
  return (
    <>
      <Avatar entity={{ ...squad, type: "squad" }} />
      <ItemLabel name={squad.name}>
        {leader && `Led by ${leader.name} · `}
        {formatCount(squad.members.length, "member")}
      </ItemLabel>
      {squad.can_manage && squad.archived && (
        <ActionButton action={() => updateSquad(squad.id, { archived: false })}>Restore</ActionButton>
      )}
      {squad.can_manage && !squad.archived && (
        <>
          <FormDialogButton
            buttonLabel="Edit"
            title={`Edit ${squad.name}`}
            onSave={(values) => updateSquad(squad.id, parseSquadForm(values))}
          >
            <SquadFields squad={squad} />
          </FormDialogButton>
          <ConfirmButton
            title={`Archive ${squad.name}?`}
            description="Its issues go to its leader, and no run starts."
            confirmLabel="Archive"
            action={() => updateSquad(squad.id, { archived: true })}
          >
            Archive
          </ConfirmButton>
        </>
      )}
    </>
  );
}

export function Squads() {
  const archived = useArchivedSquads();
  const action = (
    <FormDialogButton
      primary
      buttonLabel="New squad"
      submitLabel="Create"
      onSave={(values) => awaitDirectoryChange(api.POST("/v1/squads", { body: parseSquadForm(values) }))}
    >
      <SquadFields />
    </FormDialogButton>
  );
  return (
    <>
      <Section
        title="Squads"
        description="Assign or mention a squad, and its leader shares out the work."
        action={action}
      >
        <ItemList query={useSquads()} emptyText="No squads yet. A squad needs an agent to lead it.">
          {(squad) => <SquadRow squad={squad} />}
        </ItemList>
      </Section>
      {!!archived.data?.length && (
        <Section title="Archived">
          <ItemList query={archived}>{(squad) => <SquadRow squad={squad} />}</ItemList>
        </Section>
      )}
    </>
  );
}
