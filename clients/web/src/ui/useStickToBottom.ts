import { type RefObject, useLayoutEffect, useRef } from "react";

const BOTTOM_THRESHOLD_PX = 60;

/**
 * Keeps a container that is scrolled to the bottom there when its last child grows or it shrinks.
 * An unscrolled container does not move until `isEnabled` is true, so that a page can open at its top.
 */
export function useStickToBottom(containerRef: RefObject<HTMLElement | null>, isEnabled: boolean) {
  const isEnabledRef = useRef(isEnabled);
  isEnabledRef.current = isEnabled;
  useLayoutEffect(() => {
    const container = containerRef.current as HTMLElement;
    const isAtBottom = () =>
      container.scrollHeight - container.scrollTop - container.clientHeight < BOTTOM_THRESHOLD_PX;
    let isPinned = true;
    let lastScrollTop = 0;
    const observer = new ResizeObserver(() => {
      if (isPinned && (isEnabledRef.current || container.scrollTop > 0))
        container.scrollTop = container.scrollHeight;
      isPinned = isAtBottom();
    });
    function handleScroll() {
      isPinned = isAtBottom() || (isPinned && container.scrollTop >= lastScrollTop);
      lastScrollTop = container.scrollTop;
    }
    observer.observe(container);
    observer.observe(container.lastElementChild as Element);
    container.addEventListener("scroll", handleScroll);
    return () => {
      observer.disconnect();
      container.removeEventListener("scroll", handleScroll);
    };
  }, [containerRef]);
}
