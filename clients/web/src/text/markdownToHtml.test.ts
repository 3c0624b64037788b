import { expect, test } from "vitest";
import { renderMarkdown } from "./markdownToHtml";

test("escapes raw HTML", () => {
  expect(renderMarkdown("<b>bold</b>")).toBe("<p>&lt;b&gt;bold&lt;/b&gt;</p>\n");
});

test.each(["[a](javascript:void(0))", "[a](data:text/html,x)", "[a](//example.com)", "setup.py"])(
  "does not render %s as a link",
  (text) => expect(renderMarkdown(text)).not.toContain("<a"),
);

test("renders an image as an external link", () => {
  const html = renderMarkdown("![chart](https://example.com/a.png)");
  expect(html).not.toContain("<img");
  expect(html).toContain('href="https://example.com/a.png" target="_blank" rel="noopener noreferrer"');
});

test("gives an issue mention an href, and an agent mention none", () => {
  expect(renderMarkdown("[CAL-1](mention://issue/i1)")).toContain('<a class="mention" href="/issues/i1">');
  expect(renderMarkdown("[@Ada](mention://agent/a1)")).toContain('<a class="mention agent">@Ada</a>');
});
