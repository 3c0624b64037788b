import { useQuery } from "@tanstack/react-query";
import { Search, X } from "lucide-react";
import { useSearchParams } from "wouter";
import { buildNameByIdQuery, useStatuses } from "../api/directory";
import type { NamedRef, Priority } from "../api/types";
import { useDebouncedValue } from "../ui/useDebouncedValue";
import { AssigneePicker, PriorityPicker, ProjectPicker, StatusPicker } from "./pickers";
import type { Filter } from "./useIssues";

/** The filter is stored in the query string, so it can be shared and restored by the Back button. */
export function useFilter(): Filter {
  const [params] = useSearchParams();
  const getParam = (name: string) => params.get(name)?.trim() || undefined;
  return {
    q: useDebouncedValue(getParam("q"), 120),
    status: getParam("status"),
    priority: getParam("priority") as Priority | undefined,
    assignee_id: getParam("assignee_id"),
    project_id: getParam("project_id"),
  };
}

function useAssignee(id: string | null | undefined): NamedRef | null | undefined {
  const { data } = useQuery({ ...buildNameByIdQuery(id ?? ""), enabled: !!id && id !== "none" });
  return id === "none" ? null : data?.[0];
}

export function Filters({ filter }: { filter: Filter }) {
  const [params, setParams] = useSearchParams();
  function setFilterParam(name: keyof Filter, value: string | null) {
    const nextParams = new URLSearchParams(params);
    if (value) nextParams.set(name, value);
    else nextParams.delete(name);
    setParams(nextParams, { replace: true });
  }
  const getChipProps = (value: unknown) => ({ className: value ? "chip active" : "chip subtle" });
  const status = useStatuses().data?.find(({ id }) => id === filter.status);
  const assignee = useAssignee(filter.assignee_id);
  return (
    <search className="filters">
      <label className="search">
        <Search />
        <input
          type="search"
          className="unstyled"
          aria-label="Search issues"
          placeholder="Search"
          data-key="/"
          value={params.get("q") ?? ""}
          onChange={(event) => setFilterParam("q", event.target.value)}
        />
      </label>
      <StatusPicker
        {...getChipProps(status)}
        value={status}
        onPick={({ id }) => setFilterParam("status", id)}
      />
      <PriorityPicker
        {...getChipProps(filter.priority)}
        value={filter.priority ?? undefined}
        onPick={(priority) => setFilterParam("priority", priority)}
      />
      <AssigneePicker
        {...getChipProps(filter.assignee_id)}
        allowAnyAgent
        value={assignee}
        onPick={(entity) => setFilterParam("assignee_id", entity?.id ?? "none")}
      />
      <ProjectPicker
        {...getChipProps(filter.project_id)}
        noneLabel="Any project"
        value={filter.project_id ?? undefined}
        onPick={(id) => setFilterParam("project_id", id)}
      />
      {params.size > 0 && (
        <button type="button" className="chip subtle" onClick={() => setParams({}, { replace: true })}>
          <X /> Clear
        </button>
      )}
    </search>
  );
}
