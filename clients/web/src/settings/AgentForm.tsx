import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useLocation } from "wouter";
import { ApiError, api, unwrapResponse } from "../api/client";
import { useMe, useMembers, useRuntimes } from "../api/directory";
import type { Agent } from "../api/types";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Checkbox, Field, Form, type FormValues } from "../ui/Form";
import {
  AccessSection,
  LimitsSection,
  McpServersSection,
  RuntimeSection,
  SkillsSection,
} from "./AgentFormSections";
import { updateAgent } from "./Agents";
import { getChangedFields, parseAgentForm } from "./agentFields";
import { awaitDirectoryChange, Section } from "./Section";

function AgentForm({ agent }: { agent?: Agent }) {
  const [, navigate] = useLocation();
  const returnToList = () => navigate("/settings/agents");
  const [needsCancelConfirmation, setNeedsCancelConfirmation] = useState(false);
  const me = useMe();
  const isOwner = !agent || agent.owner_id === me.id;
  async function saveAgent(values: FormValues) {
    const body = parseAgentForm(values);
    try {
      if (agent)
        await updateAgent(agent.id, {
          ...getChangedFields(body, agent, isOwner),
          cancel_runs: values.getText("cancel") !== "",
        });
      else await awaitDirectoryChange(api.POST("/v1/agents", { body }));
    } catch (error) {
      if (error instanceof ApiError && error.code === "unfinished_runs") setNeedsCancelConfirmation(true);
      throw error;
    }
    returnToList();
  }
  const readOnly = agent?.can_manage === false;
  return (
    <Form submitLabel={agent ? "Save" : "Create agent"} onSubmit={saveAgent} onCancel={returnToList}>
      <fieldset className="agent-form" disabled={readOnly}>
        <Section
          title={agent?.name ?? "New agent"}
          description={
            isOwner
              ? undefined
              : "Its owner configures it. Admins can rename, limit or unbind it, and remove its secrets."
          }
        >
          {!!agent?.missing_secrets.length && (
            <ErrorMessage
              error={`Its runs fail until its owner sets or removes these lost values: ${agent.missing_secrets.join(", ")}.`}
            />
          )}
          <div className="columns">
            <Field label="Name">
              <input name="name" defaultValue={agent?.name} required />
            </Field>
            <Field label="Description">
              <input name="description" placeholder="What it is good at" defaultValue={agent?.description} />
            </Field>
          </div>
          <Field
            label="Instructions"
            hint="It reads these at the start of every run. If it works with other agents, say when to stop."
          >
            <textarea name="instructions" defaultValue={agent?.instructions} disabled={!isOwner} />
          </Field>
        </Section>
        <RuntimeSection agent={agent} isOwner={isOwner} />
        <AccessSection agent={agent} isOwner={isOwner} />
        <SkillsSection agent={agent} isOwner={isOwner} />
        <McpServersSection agent={agent} isOwner={isOwner} />
        <LimitsSection agent={agent} isOwner={isOwner} />
      </fieldset>
      {needsCancelConfirmation && (
        <Checkbox name="cancel" label="Cancel its unfinished runs, and move it to the new runtime" />
      )}
    </Form>
  );
}

/** `id` is an agent id, or "new". */
export function AgentPage({ id }: { id: string }) {
  const { data: agent, error } = useQuery({
    queryKey: ["agent", id],
    queryFn: () => unwrapResponse(api.GET("/v1/agents/{agent_id}", { params: { path: { agent_id: id } } })),
    enabled: id !== "new",
    // The form reads its default values once, so the data must not come from the cache.
    gcTime: 0,
  });
  const listQueries = [useMembers(), useRuntimes()];
  const isReady = (agent || id === "new") && listQueries.every((list) => list.data);
  return isReady ? (
    <AgentForm agent={agent} />
  ) : (
    <ErrorMessage error={error ?? listQueries.find((list) => list.error)?.error} />
  );
}
