import {
  autocompletion,
  type Completion,
  type CompletionContext,
  startCompletion,
} from "@codemirror/autocomplete";
import {
  Decoration,
  EditorView,
  MatchDecorator,
  ViewPlugin,
  type ViewUpdate,
  WidgetType,
} from "@codemirror/view";
import { buildNameSearchQuery } from "../api/directory";
import { toSentenceCase } from "../api/labels";
import { queryClient } from "../api/queryClient";

const MENTION_LINK_PATTERN =
  /\[(@(?:\\.|[^\\\]\n]){1,200})\]\(mention:\/\/(agent|squad|member|all)\/[\w-]+\)/g;
const PARTIAL_MENTION_PATTERN = /(?<![\p{L}\p{N}_[@/])@(?:[^\s@\]][^@\]\n]{0,40})?$/u;
const MENTION_ALL_COMPLETION: Completion = {
  label: "all",
  detail: "Notify every member",
  apply: "[@all](mention://all/all) ",
  type: "all",
};

class MentionWidget extends WidgetType {
  constructor(
    readonly label: string,
    readonly type: string,
  ) {
    super();
  }
  eq(other: MentionWidget) {
    return other.label === this.label && other.type === this.type;
  }
  toDOM() {
    return Object.assign(document.createElement("span"), {
      className: `mention ${this.type}`,
      textContent: this.label,
    });
  }
}

const matcher = new MatchDecorator({
  regexp: MENTION_LINK_PATTERN,
  decoration: ([, label = "", type = ""]) =>
    Decoration.replace({ widget: new MentionWidget(label.replace(/\\(.)/g, "$1"), type) }),
});

/** The document stores each mention as a Markdown link, which is displayed and deleted as one widget. */
const mentionWidgetPlugin = ViewPlugin.define(
  (view) => ({
    decorations: matcher.createDeco(view),
    update(update: ViewUpdate) {
      this.decorations = matcher.updateDeco(update, this.decorations);
    },
  }),
  {
    decorations: (plugin) => plugin.decorations,
    provide: (plugin) =>
      EditorView.atomicRanges.of((view) => view.plugin(plugin)?.decorations ?? Decoration.none),
  },
);

async function completeMention(context: CompletionContext) {
  const match = context.matchBefore(PARTIAL_MENTION_PATTERN);
  if (!match) return null;
  const text = match.text.slice(1);
  const options = (await queryClient.fetchQuery(buildNameSearchQuery(text))).map(
    (name): Completion => ({
      label: name.name,
      type: name.type,
      detail: name.can_run === false ? "You may not run it" : toSentenceCase(name.type),
      apply: `${name.mention} `,
    }),
  );
  if (MENTION_ALL_COMPLETION.label.startsWith(text.toLowerCase())) options.push(MENTION_ALL_COMPLETION);
  return { from: match.from, options, filter: false };
}

export const mentionExtensions = [
  mentionWidgetPlugin,
  autocompletion({
    override: [completeMention],
    activateOnTypingDelay: 0,
    interactionDelay: 0,
    icons: false,
    aboveCursor: true,
  }),
];

/** Inserts @ at the cursor and starts autocompletion. */
export function beginMention(view: EditorView) {
  const cursor = view.state.selection.main.from;
  const isAfterWord = view.state.sliceDoc(Math.max(0, cursor - 1), cursor).trim() !== "";
  view.dispatch(view.state.replaceSelection(isAfterWord ? " @" : "@"));
  view.focus();
  startCompletion(view);
}

export const stripMentionLinks = (text: string) => text.replace(MENTION_LINK_PATTERN, "$1");
