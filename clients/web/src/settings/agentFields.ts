import type { Agent, Schemas } from "../api/types";
import type { FormValues } from "../ui/Form";

const splitLines = (text: string) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** Parses NAME=value lines. `fieldLabel` names the field in the error message. */
function parseKeyValueLines(text: string, fieldLabel: string) {
  const entries = splitLines(text).map((line, index) => {
    const [, name, value] = /^([^=]+?)\s*=\s*(.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`${fieldLabel}: line ${index + 1} is not of the form NAME=value.`);
    return [name, value];
  });
  return Object.fromEntries(entries) as Record<string, string>;
}

export const formatKeyValueLines = (record: Record<string, string> = {}) =>
  Object.entries(record)
    .map(([name, value]) => `${name}=${value}`)
    .join("\n");

function parseSkills({ getAll, getText }: FormValues) {
  return getAll("skill").map((prefix) => ({
    name: getText(`${prefix} name`).trim(),
    description: getText(`${prefix} description`),
    content: getText(`${prefix} content`),
  }));
}

function parseMcpServers({ getAll, getText }: FormValues) {
  return getAll("server").map((prefix) => ({
    name: getText(`${prefix} name`).trim(),
    url: getText(`${prefix} url`).trim() || null,
    headers: parseKeyValueLines(getText(`${prefix} headers`), "Headers"),
    command: getText(`${prefix} command`).trim() || null,
    args: splitLines(getText(`${prefix} args`)),
    env: parseKeyValueLines(getText(`${prefix} env`), "Variables"),
  }));
}

/** Converts the agent form's values to a request body. */
export function parseAgentForm(values: FormValues): Schemas["AgentCreate"] {
  const { getText, getAll } = values;
  return {
    name: getText("name"),
    description: getText("description"),
    instructions: getText("instructions"),
    runtime_id: getText("runtime") || null,
    tool: getText("tool") || null,
    model: getText("model").trim() || null,
    access: getText("access") as Agent["access"],
    allowed_member_ids: getAll("allowed"),
    skills: parseSkills(values),
    mcp_servers: parseMcpServers(values),
    environment: {
      ...Object.fromEntries(getAll("unset").map((name) => [name, null])),
      ...parseKeyValueLines(getText("environment"), "Environment"),
    },
    allowed_tools: splitLines(getText("tools")),
    max_concurrent_runs: Number(getText("runs")),
    daily_token_budget: getText("budget") ? Number(getText("budget")) : null,
  };
}

/** The fields that an admin can edit in another member's agent. The form disables the others. */
const ADMIN_FIELDS = new Set([
  "name",
  "description",
  "runtime_id",
  "mcp_servers",
  "environment",
  "max_concurrent_runs",
  "daily_token_budget",
]);

/** The fields of `form` that differ from `agent`. */
export function getChangedFields(
  form: Schemas["AgentCreate"],
  agent: Agent,
  isOwner: boolean,
): Schemas["AgentUpdate"] {
  const original: Record<string, unknown> = { ...agent, environment: {} };
  return Object.fromEntries(
    Object.entries(form)
      .filter(([name]) => isOwner || ADMIN_FIELDS.has(name))
      .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(original[name])),
  );
}
