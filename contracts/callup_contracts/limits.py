"""Size and rate limits."""

KIB = 1024
MIB = 1024 * KIB

MAX_TEXT_BYTES = 256 * KIB
"""A comment or a description, as UTF-8."""
MAX_MENTIONS = 100
MAX_NESTING_PREFIX_LENGTH = 256
"""The quote and list markers that open one line. Parsing costs their depth for each line that follows."""
MAX_ATTACHMENT_BYTES = 50 * MIB
MAX_FRAME_BYTES = MIB
MAX_BATCH_ISSUES = 500
MAX_REQUEST_BYTES = 2 * MIB
"""A JSON body. Escapes can make a text of MAX_TEXT_BYTES six times as long."""
MAX_REQUEST_VALUES = 15_000
"""The values in a JSON body. Each invalid one costs a validation error."""
MAX_PAGE_BYTES = 8 * MIB
"""The items of one page of a list, as JSON."""
MAX_AGENT_BYTES = 256 * KIB
"""An agent's instructions, skills, MCP servers and environment together, so that a task fits a frame."""
MAX_DIRECTORY_BYTES = 64 * MIB
"""A workspace's directory in a service's memory, as `record_size.estimate_bytes` counts it."""
DIRECTORY_QUOTA_BYTES = 32 * MIB
"""One member's tokens, runtimes, agents and squads, or all records of a kind that has no owner."""
MAX_INLINE_BYTES = 512 * KIB
"""The comments that one task carries. The runtime pages through the rest."""
MAX_RECORD_BYTES = 8 * MIB
"""The record size that Kafka must be configured to accept."""
MAX_RUN_TOKENS = 10**10
"""The highest plausible usage of one run."""
REQUESTS_PER_SECOND = 5000
RUN_REQUESTS_PER_SECOND = 50
