import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { SquarePen } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { api, unwrapResponse } from "../api/client";
import { StatusIcon } from "../issues/icons";
import { Combobox, filterOptions, type Option } from "../ui/Combobox";
import { Dialog } from "../ui/Dialog";
import { ErrorMessage } from "../ui/ErrorMessage";
import { useDebouncedValue } from "../ui/useDebouncedValue";
import { MAIN_NAVIGATION, WORKSPACE_NAVIGATION } from "./navigation";
import type { Overlay } from "./overlay";

export function CommandPalette({
  onClose,
  onOpenOverlay,
}: {
  onClose: () => void;
  onOpenOverlay: (overlay: Overlay) => void;
}) {
  const [, navigate] = useLocation();
  const [searchText, setSearchText] = useState("");
  const debouncedText = useDebouncedValue(searchText.trim(), 100);
  const searchQuery = useQuery({
    queryKey: ["search", debouncedText],
    queryFn: () =>
      unwrapResponse(api.GET("/v1/issues", { params: { query: { q: debouncedText, limit: 12 } } })),
    enabled: debouncedText !== "",
    placeholderData: keepPreviousData,
  });
  const commands: Option[] = [
    {
      id: "new",
      label: "New issue",
      icon: <SquarePen />,
      note: "C",
      onSelect: () => onOpenOverlay("new issue"),
    },
    ...[...MAIN_NAVIGATION, ...WORKSPACE_NAVIGATION].map((item) => ({
      ...item,
      id: item.href,
      note: item.shortcut?.toUpperCase(),
      onSelect: () => navigate(item.href),
    })),
  ];
  const issues = ((debouncedText && searchQuery.data?.items) || []).map((issue) => ({
    id: issue.id,
    label: issue.title,
    note: issue.key,
    icon: <StatusIcon category={issue.category} />,
    onSelect: () => navigate(`/issues/${issue.key}`),
  }));
  return (
    <Dialog title="Search" variant="palette" onClose={onClose}>
      <Combobox
        label="Find an issue or a screen"
        options={[...filterOptions(commands, searchText), ...issues]}
        onSearch={setSearchText}
        onClose={onClose}
      />
      <ErrorMessage error={searchQuery.error} />
    </Dialog>
  );
}
