import { Bot, CircleUserRound, Users } from "lucide-react";
import type { NamedRef } from "../api/types";

const HUE_COUNT = 6;

export function Avatar({ entity }: { entity: NamedRef | null }) {
  if (!entity) return <CircleUserRound className="unassigned-icon" />;
  const hue = Number.parseInt(entity.id.slice(0, 4), 16) % HUE_COUNT;
  const initial = <span data-initial={[...entity.name][0]?.toUpperCase()} />;
  return (
    <span className={`avatar ${entity.type} hue-${hue}`} aria-hidden>
      {{ member: initial, agent: <Bot />, squad: <Users /> }[entity.type]}
    </span>
  );
}

export function AgentAvatar({ agentId }: { agentId: string }) {
  return <Avatar entity={{ type: "agent", id: agentId, name: "" }} />;
}
