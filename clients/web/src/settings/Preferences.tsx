import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api } from "../api/client";
import { useMe } from "../api/directory";
import { CHOICE_LABELS } from "../api/labels";
import type { Me } from "../api/types";
import { applyTheme, getStoredTheme, THEME_LABELS } from "../shell/theme";
import { ErrorMessage } from "../ui/ErrorMessage";
import { Checkbox } from "../ui/Form";
import { awaitDirectoryChange, Section } from "./Section";

export function Preferences() {
  const me = useMe();
  const [theme, setTheme] = useState(getStoredTheme);
  const preferenceMutation = useMutation({
    mutationFn: (preference: Me["reply_preference"]) =>
      awaitDirectoryChange(api.PATCH("/v1/me", { body: { reply_preference: preference } })),
  });
  const preference =
    preferenceMutation.isPending || preferenceMutation.isSuccess
      ? preferenceMutation.variables
      : me.reply_preference;
  return (
    <>
      <Section
        title="When replying to a running agent"
        description="The comment box starts with this choice, and you can change it for any one message."
      >
        <div className="panel">
          {(["steer", "after"] as const).map((choice) => (
            <Checkbox
              key={choice}
              type="radio"
              name="reply"
              {...CHOICE_LABELS[choice]}
              checked={preference === choice}
              onChange={() => preferenceMutation.mutate(choice)}
            />
          ))}
          <ErrorMessage error={preferenceMutation.error} />
        </div>
      </Section>
      <Section title="Theme" description="For this browser.">
        <div className="panel">
          {Object.entries(THEME_LABELS).map(([name, label]) => (
            <Checkbox
              key={name}
              type="radio"
              name="theme"
              label={label}
              checked={theme === name}
              onChange={() => {
                applyTheme(name);
                setTheme(name);
              }}
            />
          ))}
        </div>
      </Section>
    </>
  );
}
