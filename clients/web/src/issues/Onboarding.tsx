import { Check } from "lucide-react";
import { useContext } from "react";
import { Link } from "wouter";
import { useAgents, useRuntimes } from "../api/directory";
import { ShellContext } from "../shell/Header";
import logoUrl from "../shell/logo.svg";
import { EmptyState } from "../ui/EmptyState";

/** The onboarding checklist for a workspace with no issues. */
export function Onboarding() {
  const { openNewIssue } = useContext(ShellContext);
  const hasOnlineRuntime = useRuntimes().data?.some((runtime) => runtime.online) ?? false;
  const hasRunnableAgent = useAgents().data?.some((agent) => agent.can_run) ?? false;
  const getButtonClass = (isNextStep: boolean) => (isNextStep ? "button primary" : "button");
  const steps = [
    {
      title: "Connect a computer",
      text: "Agents work on your own machines, with the coding tools there.",
      isDone: hasOnlineRuntime,
      action: (
        <Link href="/settings/runtimes" className={getButtonClass(true)}>
          Connect
        </Link>
      ),
    },
    {
      title: "Create an agent",
      text: "Give it a name, instructions and a computer to work on.",
      isDone: hasRunnableAgent,
      action: (
        <Link href="/settings/agents/new" className={getButtonClass(hasOnlineRuntime)}>
          New agent
        </Link>
      ),
    },
    {
      title: "Give it an issue",
      text: "Assign it, or @-mention it in a comment, and watch it work.",
      isDone: false,
      action: (
        <button
          type="button"
          className={getButtonClass(hasOnlineRuntime && hasRunnableAgent)}
          onClick={openNewIssue}
        >
          Write an issue
        </button>
      ),
    },
  ];
  return (
    <EmptyState icon={<img src={logoUrl} alt="" />} title="Three steps to your first run">
      <ol className="onboarding-steps">
        {steps.map((step, index) => (
          <li key={step.title} className={step.isDone ? "done" : ""}>
            <span className="step-number">{step.isDone ? <Check /> : index + 1}</span>
            <div className="grow">
              <strong>{step.title}</strong>
              <small>{step.text}</small>
            </div>
            {step.isDone ? <small>Done</small> : step.action}
          </li>
        ))}
      </ol>
    </EmptyState>
  );
}
