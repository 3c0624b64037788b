import { Plus } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import { useMe, useMembers, useRuntimes } from "../api/directory";
import type { Agent } from "../api/types";
import { Checkbox, Field } from "../ui/Form";
import { ACCESS_LABELS } from "./Agents";
import { formatKeyValueLines } from "./agentFields";
import { Section } from "./Section";

type Props = { agent?: Agent; isOwner: boolean };

export function RuntimeSection({ agent, isOwner }: Props) {
  const me = useMe();
  const members = useMembers().data;
  const getMemberName = (memberId: string) =>
    members?.find(({ id }) => id === memberId)?.name ?? "another member";
  const runtimes = (useRuntimes().data ?? []).filter(
    ({ id, shared, owner_id }) => (isOwner && (shared || owner_id === me.id)) || id === agent?.runtime_id,
  );
  const [selectedId, setSelectedId] = useState(agent && (agent.runtime_id ?? ""));
  const id = selectedId ?? runtimes.find(({ owner_id }) => owner_id === me.id)?.id ?? "";
  const runtime = runtimes.find((candidate) => candidate.id === id);
  const tools = new Set([
    ...(runtime?.tools ?? []).map((tool) => tool.name),
    ...(agent?.tool ? [agent.tool] : []),
  ]);
  return (
    <Section title="Where it works">
      <div className="columns">
        <Field label="Runtime">
          <select name="runtime" value={id} onChange={(event) => setSelectedId(event.target.value)}>
            <option value="">None</option>
            {id && !runtime && <option value={id}>Another member's computer</option>}
            {runtimes.map((candidate) => (
              <option key={candidate.id} value={candidate.id}>
                {candidate.owner_id === me.id
                  ? candidate.name
                  : `${candidate.name} (owned by ${getMemberName(candidate.owner_id)})`}
              </option>
            ))}
          </select>
        </Field>
        <Field label="Coding tool">
          <select name="tool" disabled={!isOwner} defaultValue={agent?.tool ?? ""}>
            <option value="">The runtime's first</option>
            {[...tools].map((tool) => (
              <option key={tool}>{tool}</option>
            ))}
          </select>
        </Field>
        <Field label="Model">
          <input
            name="model"
            disabled={!isOwner}
            placeholder="The tool's default"
            defaultValue={agent?.model ?? ""}
          />
        </Field>
      </div>
      {runtime && runtime.owner_id !== (agent?.owner_id ?? me.id) && (
        <p className="muted">
          {getMemberName(runtime.owner_id)} owns this computer, and can read the agent's secrets and chats.
        </p>
      )}
      {!id && isOwner && !runtimes.some(({ owner_id }) => owner_id === me.id) && (
        <p className="muted">
          It cannot start without a runtime. <Link href="/settings/runtimes">Connect a computer</Link>
        </p>
      )}
    </Section>
  );
}

export function AccessSection({ agent, isOwner }: Props) {
  const me = useMe();
  const [access, setAccess] = useState<string>(agent?.access ?? "only_me");
  const otherMembers = useMembers().data?.filter(({ id }) => id !== (agent?.owner_id ?? me.id));
  return (
    <Section title="Access" description="Who can run it. Only its owner changes this.">
      {Object.entries(ACCESS_LABELS).map(([level, labels]) => (
        <Checkbox
          key={level}
          type="radio"
          name="access"
          value={level}
          disabled={!isOwner}
          {...labels}
          checked={access === level}
          onChange={() => setAccess(level)}
        />
      ))}
      <fieldset className="checkbox-group" disabled={!isOwner} hidden={access !== "specific_people"}>
        <legend>People who can run it</legend>
        {otherMembers?.map(({ id, name }) => (
          <Checkbox
            key={id}
            name="allowed"
            value={id}
            label={name}
            defaultChecked={agent?.allowed_member_ids.includes(id)}
          />
        ))}
        {otherMembers?.length === 0 && <small>Nobody else has joined yet.</small>}
      </fieldset>
    </Section>
  );
}

type FieldArrayProps<T> = {
  name: string;
  itemLabel: string;
  items?: T[];
  canAdd: boolean;
  disabled?: boolean;
  children: (prefix: string, item?: T) => ReactNode;
};

/** A list of field groups that can be added and removed. The field names of a group start with its `prefix`. */
function FieldArray<T>({ name, itemLabel, items = [], canAdd, disabled, children }: FieldArrayProps<T>) {
  const [rows, setRows] = useState(() =>
    items.map((item, key): { key: number; item?: T } => ({ key, item })),
  );
  const addRow = () => setRows([...rows, { key: (rows.at(-1)?.key ?? 0) + 1 }]);
  return (
    <>
      {rows.map(({ key, item }) => (
        <fieldset key={key} className="panel" aria-label={itemLabel} disabled={disabled}>
          <input type="hidden" name={name} value={`${name} ${key}`} />
          {children(`${name} ${key}`, item)}
          <button
            type="button"
            className="link subtle"
            onClick={() => setRows(rows.filter((row) => row.key !== key))}
          >
            Remove this {itemLabel}
          </button>
        </fieldset>
      ))}
      {canAdd && (
        <button type="button" className="button" onClick={addRow}>
          <Plus /> Add {itemLabel}
        </button>
      )}
    </>
  );
}

export function SkillsSection({ agent, isOwner }: Props) {
  return (
    <Section title="Skills" description="Know-how that it reads when a task calls for it.">
      <FieldArray name="skill" itemLabel="skill" items={agent?.skills} canAdd={isOwner} disabled={!isOwner}>
        {(prefix, skill) => (
          <>
            <div className="columns">
              <Field label="Skill name">
                <input
                  name={`${prefix} name`}
                  placeholder="release-notes"
                  defaultValue={skill?.name}
                  required
                />
              </Field>
              <Field label="When to use it">
                <input name={`${prefix} description`} defaultValue={skill?.description} />
              </Field>
            </div>
            <Field label="Content">
              <textarea name={`${prefix} content`} defaultValue={skill?.content} required />
            </Field>
          </>
        )}
      </FieldArray>
    </Section>
  );
}

export function McpServersSection({ agent, isOwner }: Props) {
  return (
    <Section
      title="MCP servers"
      description="Give each a URL, or a command that the runtime's owner approves. Secret values show as (hidden), which keeps them. Enter them again if you change the URL, command or arguments."
    >
      <FieldArray name="server" itemLabel="MCP server" items={agent?.mcp_servers} canAdd={isOwner}>
        {(prefix, server) => (
          <>
            <div className="columns">
              <Field label="Server name">
                <input name={`${prefix} name`} defaultValue={server?.name} readOnly={!isOwner} required />
              </Field>
              <Field label="URL">
                <input name={`${prefix} url`} readOnly={!isOwner} defaultValue={server?.url ?? ""} />
              </Field>
              <Field label="Command">
                <input name={`${prefix} command`} readOnly={!isOwner} defaultValue={server?.command ?? ""} />
              </Field>
            </div>
            <div className="columns">
              <Field label="Headers" hint="For a URL. NAME=value lines.">
                <textarea
                  name={`${prefix} headers`}
                  readOnly={!isOwner}
                  autoComplete="off"
                  spellCheck={false}
                  defaultValue={formatKeyValueLines(server?.headers)}
                />
              </Field>
              <Field label="Arguments" hint="For a command. One a line.">
                <textarea
                  name={`${prefix} args`}
                  readOnly={!isOwner}
                  defaultValue={server?.args?.join("\n")}
                />
              </Field>
              <Field label="Variables" hint="For a command. NAME=value lines.">
                <textarea
                  name={`${prefix} env`}
                  readOnly={!isOwner}
                  autoComplete="off"
                  spellCheck={false}
                  defaultValue={formatKeyValueLines(server?.env)}
                />
              </Field>
            </div>
          </>
        )}
      </FieldArray>
    </Section>
  );
}

export function LimitsSection({ agent, isOwner }: Props) {
  return (
    <Section title="Budget and permissions">
      <div className="columns">
        <Field label="Daily token budget" hint="Per UTC day. Reaching it stops and holds its runs.">
          <input
            name="budget"
            type="number"
            min={1}
            placeholder="No limit"
            defaultValue={agent?.daily_token_budget ?? ""}
          />
        </Field>
        <Field label="Runs at once">
          <input name="runs" type="number" min={1} defaultValue={agent?.max_concurrent_runs ?? 6} required />
        </Field>
      </div>
      <Field
        label="Allowed without asking"
        hint="One a line, such as Bash(npm test). The runtime's owner must permit it too."
      >
        <textarea name="tools" disabled={!isOwner} defaultValue={agent?.allowed_tools.join("\n")} />
      </Field>
      <Field label="Environment" hint="NAME=value lines to add or replace. Values are never shown again.">
        <textarea name="environment" disabled={!isOwner} autoComplete="off" spellCheck={false} />
      </Field>
      {agent?.environment_names.map((name) => (
        <Checkbox key={name} name="unset" value={name} label={`Remove ${name}`} />
      ))}
    </Section>
  );
}
