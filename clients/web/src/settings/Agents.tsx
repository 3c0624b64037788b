import { Link } from "wouter";
import { api } from "../api/client";
import { useAgents, useArchivedAgents, useRuntimes } from "../api/directory";
import type { Agent, Schemas } from "../api/types";
import { ActionButton, ConfirmButton } from "../ui/ActionButton";
import { Avatar } from "../ui/Avatar";
import { awaitDirectoryChange, ItemLabel, ItemList, Section } from "./Section";

export const ACCESS_LABELS: Record<Agent["access"], { label: string; hint: string }> = {
  only_me: { label: "Only me", hint: "Nobody but its owner can run it, admins included." },
  specific_people: { label: "Specific people", hint: "Its owner, and the members you tick." },
  workspace: { label: "Entire workspace", hint: "Every member can run it." },
};

export const updateAgent = (agentId: string, body: Schemas["AgentUpdate"]) =>
  awaitDirectoryChange(api.PATCH("/v1/agents/{agent_id}", { params: { path: { agent_id: agentId } }, body }));

function AgentRow({ agent }: { agent: Schemas["AgentSummary"] }) {
  const runtime = useRuntimes().data?.find(({ id }) => id === agent.runtime_id);
  const runtimeLabel = runtime
    ? `${runtime.name}${runtime.online ? "" : " (offline)"}`
    : !agent.runtime_id && "No runtime";
  return (
    <>
      <Avatar entity={{ ...agent, type: "agent" }} />
      <ItemLabel name={<Link href={`/settings/agents/${agent.id}`}>{agent.name}</Link>}>
        {[agent.description, runtimeLabel, agent.tool, agent.model].filter(Boolean).join(" · ")}
      </ItemLabel>
      {agent.runtime_id && !agent.has_tool && (
        <span className="tag note">Its runtime lacks {agent.tool ?? "a tool"}</span>
      )}
      <span className="tag">{agent.can_run ? ACCESS_LABELS[agent.access].label : "You may not run it"}</span>
      {agent.can_manage && agent.archived && (
        <ActionButton action={() => updateAgent(agent.id, { archived: false })}>Restore</ActionButton>
      )}
      {agent.can_manage && !agent.archived && (
        <ConfirmButton
          title={`Archive ${agent.name}?`}
          description="Its unfinished runs are cancelled. You can restore it later."
          confirmLabel="Archive"
          action={() => updateAgent(agent.id, { archived: true })}
        >
          Archive
        </ConfirmButton>
      )}
    </>
  );
}

export function Agents() {
  const archived = useArchivedAgents();
  const action = (
    <Link href="/settings/agents/new" className="button primary">
      New agent
    </Link>
  );
  return (
    <>
      <Section
        title="Agents"
        description="An agent is a coding tool on one computer, with a name and instructions."
        action={action}
      >
        <ItemList query={useAgents()} emptyText="No agents yet. Create one, then assign it an issue.">
          {(agent) => <AgentRow agent={agent} />}
        </ItemList>
      </Section>
      {!!archived.data?.length && (
        <Section title="Archived">
          <ItemList query={archived}>{(agent) => <AgentRow agent={agent} />}</ItemList>
        </Section>
      )}
    </>
  );
}
