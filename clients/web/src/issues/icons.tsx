import type { ReactNode } from "react";
import type { Category, Priority } from "../api/types";

const RING = <circle cx="8" cy="8" r="6" />;
const DISC = <circle cx="8" cy="8" r="6" className="solid" />;

const STATUS_SHAPES: Record<Category, ReactNode[]> = {
  backlog: [<circle key="ring" cx="8" cy="8" r="6" strokeDasharray="1.6 2.17" />],
  todo: [RING],
  in_progress: [RING, <path key="mark" className="sector" d="M8 4.2a3.8 3.8 0 0 1 0 7.6z" />],
  in_review: [RING, <path key="mark" className="sector" d="M8 4.2a3.8 3.8 0 1 1-3.8 3.8h3.8z" />],
  blocked: [RING, <path key="mark" strokeLinecap="round" d="M5.5 8h5" />],
  done: [DISC, <path key="mark" className="knockout" d="m5.3 8.2 1.9 1.9 3.5-4" />],
  cancelled: [DISC, <path key="mark" className="knockout" d="m5.8 5.8 4.4 4.4m0-4.4-4.4 4.4" />],
};

export function StatusIcon({ category }: { category: Category }) {
  const [outline, glyph] = STATUS_SHAPES[category];
  return (
    <svg viewBox="0 0 16 16" className={`status-icon ${category}`} aria-hidden="true">
      {outline}
      {glyph}
    </svg>
  );
}

const PRIORITY_BAR_COUNTS = { low: 1, medium: 2, high: 3 };

export function PriorityIcon({ priority }: { priority: Priority }) {
  return (
    <svg viewBox="0 0 16 16" className={`priority-icon ${priority}`} aria-hidden="true">
      {priority === "urgent" ? (
        <>
          <rect x="1.5" y="1.5" width="13" height="13" rx="3" />
          <path className="knockout" d="M8 4.8v3.7m0 2.7v.1" />
        </>
      ) : (
        [0, 1, 2].map((bar) =>
          priority === "none" ? (
            <rect key={bar} x={1.5 + bar * 5} y="7.25" width="3" height="1.5" rx=".5" />
          ) : (
            <rect
              key={bar}
              x={1.5 + bar * 5}
              y={8 - bar * 3}
              width="3"
              height={6 + bar * 3}
              rx="1"
              opacity={bar < PRIORITY_BAR_COUNTS[priority] ? 1 : 0.3}
            />
          ),
        )
      )}
    </svg>
  );
}
