"""What a quiet workspace experiences during some other load: its comments' latency, and the services' memory.

The comments are posted by a separate process, so that the load generator's pauses are not measured.
"""

import asyncio
import http.client
import json
import select
import statistics
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

MAX_LATENCY_MS, MAX_SERVICE_MB = 250, 300
_COMMENT_INTERVAL_SECONDS = 0.02


@dataclass
class Impact:
    median_ms: float = 0
    slowest_ms: float = 0
    peak_mb: float = 0
    peak_service: str = ""
    mongodb_mb: float = 0

    @property
    def meets_target(self):
        return self.slowest_ms < MAX_LATENCY_MS and self.peak_mb < MAX_SERVICE_MB


def reset_peak_memory(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def read_peak_megabytes(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 10**6


@asynccontextmanager
async def measure_impact(stack, url, quiet_team):
    """Yields an Impact, which is filled in when the block ends. The quiet comments go to `url`."""
    issue, impact = await quiet_team.owner.create_issue(), Impact()
    databases = [child for child in stack.servers.children if child.name.startswith("mongo")]
    pipe = asyncio.subprocess.PIPE
    prober = await asyncio.create_subprocess_exec(sys.executable, __file__, stdin=pipe, stdout=pipe)
    target = {"url": f"{url}/v1/issues/{issue['id']}/comments", "token": quiet_team.owner.token}
    prober.stdin.write(json.dumps(target).encode() + b"\n")
    await prober.stdout.readline()
    for child in (*stack.children.values(), *databases):
        reset_peak_memory(child.pid)
    try:
        yield impact
    finally:
        output, _ = await prober.communicate(b"stop\n")
    latencies_ms = json.loads(output)
    impact.median_ms, impact.slowest_ms = statistics.median(latencies_ms), max(latencies_ms)
    impact.peak_mb, impact.peak_service = max(
        (read_peak_megabytes(child.pid), name) for name, child in stack.children.items()
    )
    impact.mongodb_mb = max((read_peak_megabytes(child.pid) for child in databases), default=0)


def post_comments_until_input(url, token):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)

    def post_comment():
        started_at = time.perf_counter()
        connection.request(
            "POST", address.path, '{"body": "Any news?"}', {"Authorization": f"Bearer {token}"}
        )
        response = connection.getresponse()
        body = response.read()
        if response.status != 201:
            raise SystemExit(f"The quiet workspace's comment returned {response.status}: {body!r}")
        return (time.perf_counter() - started_at) * 1000

    post_comment()
    print("ready", flush=True)
    latencies_ms = [post_comment()]
    while not select.select([sys.stdin], [], [], _COMMENT_INTERVAL_SECONDS)[0]:
        latencies_ms.append(post_comment())
    print(json.dumps(latencies_ms))


if __name__ == "__main__":
    post_comments_until_input(**json.loads(sys.stdin.readline()))
