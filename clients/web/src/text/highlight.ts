import hljs from "highlight.js/lib/common";

/** Highlighting a longer block would stall scrolling. */
const MAX_HIGHLIGHTED_LENGTH = 20_000;

export function highlightCodeBlock(block: HTMLElement) {
  const language = hljs.getLanguage(block.className.replace("language-", ""));
  if (language && !block.dataset.highlighted && block.textContent.length <= MAX_HIGHLIGHTED_LENGTH)
    hljs.highlightElement(block);
}
