import { describeTargetOutcome, formatCount, getAgentName, SOURCE_LABELS } from "../api/labels";
import type { Target } from "../api/types";
import { ActionButton } from "../ui/ActionButton";
import { AgentAvatar } from "../ui/Avatar";
import { Dialog } from "../ui/Dialog";

type Props = { targets: Target[]; onChoose: (start: boolean) => Promise<unknown>; onClose: () => void };

/** Asks for confirmation before a change of assignee or status triggers agents. */
export function StartDialog({ targets, onChoose, onClose }: Props) {
  const targetGroups = Map.groupBy(
    targets,
    (target) => `${target.agent_id} ${describeTargetOutcome(target)}`,
  );
  const willAnyStart = targets.some((target) => target.will_start);
  return (
    <Dialog title={willAnyStart ? "Start work now?" : "No agent will start"} onClose={onClose}>
      <ul className="start-targets">
        {[...targetGroups].map(
          ([key, [target, ...duplicates]]) =>
            target && (
              <li key={key}>
                <AgentAvatar agentId={target.agent_id} />
                <div>
                  <strong>{getAgentName(target)}</strong>{" "}
                  <span className="tag">{SOURCE_LABELS[target.source]}</span>
                  <small>
                    {describeTargetOutcome(target)}
                    {duplicates.length > 0 && ` · ${formatCount(duplicates.length + 1, "issue")}`}
                  </small>
                  {target.warnings.map((warning) => (
                    <small key={warning} className="warning">
                      {warning}
                    </small>
                  ))}
                </div>
              </li>
            ),
        )}
      </ul>
      {willAnyStart && (
        <p className="muted">
          It works from the issue: the description, the discussion and the project. Either way, your change is
          saved.
        </p>
      )}
      <div className="form-actions">
        {willAnyStart && <ActionButton action={() => onChoose(false)}>Don't start yet</ActionButton>}
        <ActionButton className="button primary" autoFocus action={() => onChoose(true)}>
          {willAnyStart ? "Start" : "Save anyway"}
        </ActionButton>
      </div>
    </Dialog>
  );
}
