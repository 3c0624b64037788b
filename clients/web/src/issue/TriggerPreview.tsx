import { ChevronDown, TriangleAlert } from "lucide-react";
import { CHOICE_LABELS, describeTargetOutcome, getAgentName, SOURCE_LABELS } from "../api/labels";
import type { DeliveryChoice, Preview, Target } from "../api/types";
import { AgentAvatar } from "../ui/Avatar";
import { Picker } from "../ui/Picker";
import { type DeliveryChoices, getEffectiveChoice } from "./deliveryChoices";

function Warnings({ warnings }: { warnings: string[] }) {
  return warnings.map((warning) => (
    <p key={warning} className="warning">
      <TriangleAlert /> {warning}
    </p>
  ));
}

type Props = { chosen: DeliveryChoices; onChoose: (chosen: DeliveryChoices) => void };

function TargetRow({ target, chosen, onChoose }: Props & { target: Target }) {
  const name = getAgentName(target);
  const choice = getEffectiveChoice(target, chosen) ?? target.default;
  const isChecked = target.will_start && choice !== "skip";
  const setChoice = (choice?: DeliveryChoice) =>
    onChoose({ ...chosen, [target.agent_id]: choice && { choice, runId: target.running_run_id } });
  const options = target.options.map((option) => ({
    id: option,
    ...CHOICE_LABELS[option],
    selected: option === choice,
    onSelect: () => setChoice(option),
  }));
  return (
    <li className={isChecked ? "" : "skipped"}>
      <label>
        <input
          type="checkbox"
          aria-label={`Start ${name}`}
          checked={isChecked}
          disabled={!target.will_start}
          onChange={() => setChoice(isChecked ? "skip" : undefined)}
        />
        <AgentAvatar agentId={target.agent_id} />
        <strong className="truncate">{name}</strong>
      </label>
      <span className="tag">{SOURCE_LABELS[target.source]}</span>
      {target.will_start && target.running_run_id && choice ? (
        <>
          <Picker label={`Delivery to ${name}`} value={CHOICE_LABELS[choice].label} options={options}>
            <span className="pulse" /> {CHOICE_LABELS[choice].label} <ChevronDown />
          </Picker>
          {target.runtime_offline && <small>{describeTargetOutcome(target)}</small>}
        </>
      ) : (
        <small>
          {target.will_start && !isChecked ? CHOICE_LABELS.skip.label : describeTargetOutcome(target)}
        </small>
      )}
      {isChecked && <Warnings warnings={target.warnings} />}
    </li>
  );
}

/** The agents that a comment would trigger, as computed by the server. */
export function TriggerPreview({ preview, ...choiceProps }: Props & { preview: Preview }) {
  const noTargetsText =
    preview.rule === "note" ? "A note for members. No agent will start." : "No agent will start.";
  return (
    <section className="preview" aria-label="Trigger preview" aria-live="polite">
      <ul>
        {preview.targets.map((target) => (
          <TargetRow key={target.agent_id} target={target} {...choiceProps} />
        ))}
      </ul>
      {!preview.targets.length && <small>{noTargetsText}</small>}
      <Warnings warnings={preview.warnings} />
    </section>
  );
}
