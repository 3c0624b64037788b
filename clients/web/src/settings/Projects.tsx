import { Box } from "lucide-react";
import { api } from "../api/client";
import { useProjects } from "../api/directory";
import type { Schemas } from "../api/types";
import { ConfirmButton } from "../ui/ActionButton";
import { Field, type FormValues } from "../ui/Form";
import { awaitDirectoryChange, FormDialogButton, ItemLabel, ItemList, Section } from "./Section";

const parseProjectForm = ({ getText }: FormValues) => ({
  name: getText("name"),
  description: getText("description"),
  repository: getText("repository").trim() || null,
});

function ProjectFields({ project }: { project?: Schemas["Project"] }) {
  return (
    <>
      <Field label="Name">
        <input name="name" defaultValue={project?.name} required />
      </Field>
      <Field label="Description" hint="Every agent that works on one of its issues reads this.">
        <textarea name="description" defaultValue={project?.description} />
      </Field>
      <Field
        label="Repository"
        hint="A git URL with no password or token, or an absolute path on the runtime's computer. Optional."
      >
        <input name="repository" defaultValue={project?.repository ?? ""} />
      </Field>
    </>
  );
}

export function Projects() {
  const action = (
    <FormDialogButton
      primary
      buttonLabel="New project"
      submitLabel="Create"
      onSave={(values) => awaitDirectoryChange(api.POST("/v1/projects", { body: parseProjectForm(values) }))}
    >
      <ProjectFields />
    </FormDialogButton>
  );
  return (
    <Section
      title="Projects"
      description="A project gives its issues shared background and a repository."
      action={action}
    >
      <ItemList query={useProjects()} emptyText="No projects yet.">
        {(project) => {
          const params = { path: { project_id: project.id } };
          return (
            <>
              <Box />
              <ItemLabel name={project.name}>{project.repository ?? "No repository"}</ItemLabel>
              <FormDialogButton
                buttonLabel="Edit"
                title={`Edit ${project.name}`}
                onSave={(values) =>
                  awaitDirectoryChange(
                    api.PATCH("/v1/projects/{project_id}", { params, body: parseProjectForm(values) }),
                  )
                }
              >
                <ProjectFields project={project} />
              </FormDialogButton>
              <ConfirmButton
                title={`Delete ${project.name}?`}
                description="Its description and repository setting are lost."
                confirmLabel="Delete"
                action={() => awaitDirectoryChange(api.DELETE("/v1/projects/{project_id}", { params }))}
              >
                Delete
              </ConfirmButton>
            </>
          );
        }}
      </ItemList>
    </Section>
  );
}
