import MarkdownIt from "markdown-it";

const MENTION_URL_PATTERN = /^mention:\/\/(agent|squad|member|issue|all)\/([\w-]+)$/;

// With `html: false`, raw HTML in the input is escaped.
const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
const { escapeHtml } = parser.utils;
const { rules } = parser.renderer;

// Fuzzy matching would treat file names such as setup.py and README.md as domains.
parser.linkify.set({ fuzzyLink: false });
parser.validateLink = (url) => /^(https?:\/\/|mailto:|\/(?!\/))/i.test(url) || MENTION_URL_PATTERN.test(url);

const buildExternalLinkAttributes = (url: string) =>
  `href="${escapeHtml(url)}" target="_blank" rel="noopener noreferrer"`;

rules.link_open = (tokens, index) => {
  const url = String(tokens[index]?.attrGet("href"));
  const [, type, id] = MENTION_URL_PATTERN.exec(url) ?? [];
  if (!type) return `<a ${buildExternalLinkAttributes(url)}>`;
  return type === "issue" ? `<a class="mention" href="/issues/${id}">` : `<a class="mention ${type}">`;
};

// Loading an image would disclose the reader's address to its host, so render a link instead.
rules.image = (tokens, index) => {
  const url = String(tokens[index]?.attrGet("src"));
  const label = `Image: ${tokens[index]?.content || url}`;
  return `<a class="image-link" ${buildExternalLinkAttributes(url)} title="${escapeHtml(url)}">${escapeHtml(label)}</a>`;
};

// The content security policy blocks inline styles, so cell alignment uses a class.
for (const cell of ["th", "td"]) {
  rules[`${cell}_open`] = (tokens, index) =>
    `<${cell} class="${String(tokens[index]?.attrGet("style") ?? "").replace("text-align:", "align-")}">`;
}

// Code blocks scroll horizontally, so they must be focusable.
export const renderMarkdown = (text: string) =>
  parser.render(text).replaceAll("<pre><code", '<pre><code tabindex="0"');
