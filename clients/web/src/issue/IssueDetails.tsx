import { Pencil } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { emitEvent } from "../api/liveEvents";
import type { Issue, IssueUpdate } from "../api/types";
import { InlineEditor } from "../text/InlineEditor";
import { Markdown } from "../text/Markdown";
import { Dialog } from "../ui/Dialog";
import { Field, Form } from "../ui/Form";

/** An issue's editable title and description. */
export function IssueDetails({ issue }: { issue: Issue }) {
  const [editedField, setEditedField] = useState<"title" | "description" | null>(null);
  const stopEditing = () => setEditedField(null);
  async function updateIssue(body: IssueUpdate) {
    await api.PATCH("/v1/issues/{issue}", { params: { path: { issue: issue.id } }, body });
    emitEvent("issue.updated", issue.id);
  }
  return (
    <div className="issue-details">
      <h1>
        <button type="button" title="Rename" onClick={() => setEditedField("title")}>
          {issue.title}
        </button>
      </h1>
      {editedField === "title" && (
        <Dialog title={`Rename ${issue.key}`} onClose={stopEditing}>
          <Form
            submitLabel="Save"
            onCancel={stopEditing}
            onSubmit={({ getText }) => updateIssue({ title: getText("title") }).then(stopEditing)}
          >
            <Field label="Title">
              <input name="title" defaultValue={issue.title} required />
            </Field>
          </Form>
        </Dialog>
      )}
      {editedField === "description" ? (
        <InlineEditor
          id={issue.id}
          label="Description"
          text={issue.description}
          onSave={(description) => updateIssue({ description })}
          onClose={stopEditing}
        />
      ) : (
        <>
          {issue.description && <Markdown text={issue.description} />}
          <button
            type="button"
            className="link subtle flex-row"
            data-key="e"
            onClick={() => setEditedField("description")}
          >
            <Pencil /> {issue.description ? "Edit the description" : "Add a description"}
          </button>
        </>
      )}
    </div>
  );
}
