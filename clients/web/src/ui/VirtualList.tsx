import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import { type ReactElement, useRef } from "react";
import { VList, type VListHandle } from "virtua";
import { ErrorMessage } from "./ErrorMessage";

const PREFETCH_DISTANCE_PX = 1500;

type Props<T> = { query: UseInfiniteQueryResult; items: T[]; children: (item: T) => ReactElement };

/** A virtualized list that prefetches the next page of `query` near the end. */
export function VirtualList<T>({ query, items, children }: Props<T>) {
  const listRef = useRef<VListHandle>(null);
  function prefetchNextPage() {
    const list = listRef.current;
    const isNearEnd = list && list.scrollSize - list.scrollOffset - list.viewportSize < PREFETCH_DISTANCE_PX;
    if (isNearEnd && query.hasNextPage) query.fetchNextPage({ cancelRefetch: false });
  }
  return (
    <>
      <ErrorMessage error={query.error} />
      <VList
        ref={listRef}
        className="virtual-list"
        data={items}
        onScroll={prefetchNextPage}
        onScrollEnd={prefetchNextPage}
      >
        {children}
      </VList>
    </>
  );
}
