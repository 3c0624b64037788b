import { useRef, useState } from "react";
import { useLocation } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { emitEvent } from "../api/liveEvents";
import type { NamedRef, Priority, Status, Target } from "../api/types";
import { Editor } from "../text/Editor";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";
import { useDraft } from "../ui/useDraft";
import { AssigneePicker, PriorityPicker, ProjectPicker, StatusPicker } from "./pickers";
import { StartDialog } from "./StartDialog";
import { buildAssigneeUpdate } from "./useIssueUpdates";

// These field names are persisted in localStorage.
const EMPTY_DRAFT = {
  title: "",
  description: "",
  status: { id: "todo", name: "todo", category: "todo" } as Status,
  priority: "none" as Priority,
  assignee: null as NamedRef | null,
  project_id: null as string | null,
  start: true,
};

export function NewIssueDialog({ onClose }: { onClose: () => void }) {
  const [, navigate] = useLocation();
  const draft = useDraft("issue", EMPTY_DRAFT);
  const { value, update } = draft;
  const [targets, setTargets] = useState<Target[]>([]);
  const titleRef = useRef<HTMLInputElement>(null);
  const submitForm = () => titleRef.current?.form?.requestSubmit();
  function buildRequest() {
    const values = draft.getCurrent();
    return { ...values, status: values.status.id, ...buildAssigneeUpdate(values.assignee) };
  }
  async function createIssue(start: boolean) {
    if (start !== draft.getCurrent().start) update({ start });
    const issue = await unwrapResponse(api.POST("/v1/issues", draft.prepareRequest(buildRequest())));
    draft.clear();
    emitEvent("issue.created", issue.id);
    onClose();
    navigate(`/issues/${issue.key}`);
  }
  async function handleSubmit() {
    const preview = await unwrapResponse(
      api.POST("/v1/issues/preview", { body: { ...buildRequest(), start: true } }),
    );
    if (preview.targets.length) setTargets(preview.targets);
    else await createIssue(true);
  }
  return (
    <>
      <Dialog title="New issue" variant="wide" onClose={onClose}>
        <Form submitLabel="Create issue" onSubmit={handleSubmit}>
          <input
            ref={titleRef}
            className="unstyled title"
            aria-label="Title"
            placeholder="Issue title"
            required
            value={value.title}
            onChange={(event) => update({ title: event.target.value })}
            onKeyDown={(event) => event.key === "Enter" && (event.metaKey || event.ctrlKey) && submitForm()}
          />
          <Editor
            label="Description"
            placeholderText="Describe the work. An agent reads all of this."
            value={value.description}
            onChange={(description) => update({ description })}
            onSubmit={submitForm}
          />
          <div className="flex-row wrap">
            <StatusPicker value={value.status} onPick={(status) => update({ status })} />
            <PriorityPicker value={value.priority} onPick={(priority) => update({ priority })} />
            <AssigneePicker value={value.assignee} onPick={(assignee) => update({ assignee })} />
            <ProjectPicker value={value.project_id} onPick={(project_id) => update({ project_id })} />
          </div>
        </Form>
      </Dialog>
      {targets.length > 0 && (
        <StartDialog targets={targets} onChoose={createIssue} onClose={() => setTargets([])} />
      )}
    </>
  );
}
