import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Box } from "lucide-react";
import { type ReactNode, useState } from "react";
import { buildNameSearchQuery, useProjects, useStatuses } from "../api/directory";
import { formatStatusName, PRIORITY_LABELS, toSentenceCase } from "../api/labels";
import type { NamedRef, Priority, Status } from "../api/types";
import { Avatar } from "../ui/Avatar";
import { Combobox, filterOptions, type Option } from "../ui/Combobox";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Picker, type PickerButtonProps } from "../ui/Picker";
import { PriorityIcon, StatusIcon } from "./icons";

type AppearanceProps = Omit<PickerButtonProps, "children"> & { iconOnly?: boolean };
/** Without `value`, as in a filter or batch update, the button shows `label`. */
type Props<Value, Selection = Value> = AppearanceProps & {
  value?: Value;
  onPick: (selection: Selection) => void;
  label?: string;
};
type ListProps<Value, Selection = Value> = Props<Value, Selection> & { label: string; onClose: () => void };

function PropertyPicker({
  icon,
  iconOnly,
  ...pickerProps
}: Omit<Parameters<typeof Picker>[0], "children"> & AppearanceProps & { icon: ReactNode }) {
  return (
    <Picker {...pickerProps} className={pickerProps.className ?? (iconOnly ? "icon-button" : "chip")}>
      {icon}
      {!iconOnly && <span className="truncate">{pickerProps.value ?? pickerProps.label}</span>}
    </Picker>
  );
}

type StatusValue = Pick<Status, "name" | "category">;

function StatusList({ label, value, onPick, onClose }: ListProps<StatusValue, Status>) {
  const statuses = useStatuses();
  const options = statuses.data?.map((status) => ({
    id: status.id,
    label: formatStatusName(status.name),
    icon: <StatusIcon category={status.category} />,
    selected: status.name === value?.name,
    onSelect: () => onPick(status),
  }));
  return (
    <>
      <Combobox label={label} options={options ?? []} onClose={onClose} />
      <ErrorMessage error={statuses.error} />
    </>
  );
}

export function StatusPicker({ label = "Status", value, onPick, ...appearance }: Props<StatusValue, Status>) {
  return (
    <PropertyPicker
      {...appearance}
      label={label}
      value={value && formatStatusName(value.name)}
      icon={<StatusIcon category={value?.category ?? "backlog"} />}
      options={(onClose) => <StatusList label={label} value={value} onPick={onPick} onClose={onClose} />}
    />
  );
}

export function PriorityPicker({ label = "Priority", value, onPick, ...appearance }: Props<Priority>) {
  const options = (Object.keys(PRIORITY_LABELS) as Priority[]).map((priority) => ({
    id: priority,
    label: PRIORITY_LABELS[priority],
    icon: <PriorityIcon priority={priority} />,
    selected: priority === value,
    onSelect: () => onPick(priority),
  }));
  return (
    <PropertyPicker
      {...appearance}
      label={label}
      value={value && PRIORITY_LABELS[value]}
      icon={<PriorityIcon priority={value ?? "none"} />}
      options={options}
    />
  );
}

/** `allowAnyAgent` enables agents that the member may not run, for filters. */
type AssigneeProps = Props<NamedRef | null> & { allowAnyAgent?: boolean };

function AssigneeList({
  label,
  value,
  onPick,
  onClose,
  allowAnyAgent,
}: ListProps<NamedRef | null> & AssigneeProps) {
  const [searchText, setSearchText] = useState("");
  const names = useQuery({ ...buildNameSearchQuery(searchText.trim()), placeholderData: keepPreviousData });
  const unassignedOption: Option = {
    id: "none",
    label: "No assignee",
    icon: <Avatar entity={null} />,
    selected: value === null,
    onSelect: () => onPick(null),
  };
  const nameOptions = (names.data ?? []).map(({ type, id, name, can_run }): Option => {
    const disabled = can_run === false && !allowAnyAgent;
    return {
      id,
      label: name,
      icon: <Avatar entity={{ type, id, name }} />,
      note: disabled ? "You may not run it" : toSentenceCase(type),
      disabled,
      selected: id === value?.id,
      onSelect: () => onPick({ type, id, name }),
    };
  });
  // Filter stale results locally, so that Enter cannot select a match for the previous search text.
  const visibleOptions = names.isPlaceholderData ? filterOptions(nameOptions, searchText) : nameOptions;
  const options = searchText
    ? [...visibleOptions, ...filterOptions([unassignedOption], searchText)]
    : [unassignedOption, ...visibleOptions];
  return (
    <>
      <Combobox label={label} options={options} onSearch={setSearchText} onClose={onClose} />
      <ErrorMessage error={names.error} />
    </>
  );
}

export function AssigneePicker({
  label = "Assignee",
  value,
  onPick,
  allowAnyAgent,
  ...appearance
}: AssigneeProps) {
  return (
    <PropertyPicker
      {...appearance}
      label={label}
      value={value === null ? "No assignee" : value?.name}
      icon={<Avatar entity={value ?? null} />}
      options={(onClose) => (
        <AssigneeList
          label={label}
          value={value}
          onPick={onPick}
          onClose={onClose}
          allowAnyAgent={allowAnyAgent}
        />
      )}
    />
  );
}

export function ProjectPicker({
  label = "Project",
  noneLabel = "No project",
  value,
  onPick,
  ...appearance
}: Props<string | null> & { noneLabel?: string }) {
  const projects = [{ id: null, name: noneLabel }, ...(useProjects().data ?? [])];
  const options = projects.map(({ id, name }) => ({
    id: id ?? "none",
    label: name,
    icon: <Box />,
    selected: id === value,
    onSelect: () => onPick(id),
  }));
  return (
    <PropertyPicker
      {...appearance}
      label={label}
      value={options.find((option) => option.selected)?.label}
      icon={<Box />}
      options={options}
    />
  );
}
