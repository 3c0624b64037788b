"""Whether one member can stall another workspace: `python -m bench.isolation [CASE...]`.

Each case runs beside a quiet workspace on the same replica. The exit status is 1 if any misses the target.
"""

import argparse
import asyncio
import itertools
import json
import string
import sys
import time
from collections import Counter
from dataclasses import dataclass

import uvloop
from tabulate import tabulate

from bench.common import gather_in_batches, run_temporary_stack
from bench.neighbor import measure_impact
from bench.workspaces import create_thread, enlarge_workspace
from callup_contracts import limits
from callup_contracts.limits import KIB, MIB
from tests.support.api import Client
from tests.support.stack import Stack
from tests.support.team import Team, create_team

CASES = {}
"""By name, an async generator: it prepares its data, yields, and then applies the load that is measured."""
_SETTLE_SECONDS = 1
"""Measuring continues after the last response, because consumers and jobs are still working."""


@dataclass
class Scenario:
    stack: Stack
    team: Team
    other_replica_url: str
    statuses: Counter

    async def send(self, method, path, body=None, *, client=None, data=None, headers=None):
        """Count the response's status, and discard its body."""
        client = client or self.team.owner
        headers = (headers or {}) | ({"Authorization": f"Bearer {client.token}"} if client.token else {})
        data = data if body is None else json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
        async with client.http.request(method, client.url + path, data=data, headers=headers) as response:
            async for _ in response.content.iter_any():
                pass
            self.statuses[response.status] += 1


def register_case(function):
    CASES[function.__name__.removeprefix("run_")] = function
    return function


def fill_text(prefix, unit):
    return prefix + unit * ((limits.MAX_TEXT_BYTES - len(prefix.encode())) // len(unit.encode()))


def build_distinct_words(word_count):
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=3 if word_count < 17_000 else 4))
    return " ".join(itertools.islice(words, word_count))


async def stream_zeros(byte_count):
    for _ in range(byte_count // MIB):
        yield bytes(MIB)


@register_case
async def run_baseline(scenario):
    yield
    await asyncio.sleep(2)


async def send_markdown(scenario, texts):
    path = f"/v1/issues/{(await scenario.team.owner.create_issue())['id']}"
    for text in texts:
        await asyncio.gather(
            scenario.send("POST", f"{path}/comments/preview", {"body": text}),
            scenario.send("POST", f"{path}/comments", {"body": text}),
            scenario.send("PATCH", path, {"description": text}),
        )


@register_case
async def run_markdown_over_limit(scenario):
    yield
    await send_markdown(
        scenario, ["@x\n\n" + ">" * 131_056 + "a\n" * 65_528, "@x\n\n" + "- " * 60_000 + "a\n" * 65_000]
    )


@register_case
async def run_markdown_at_limit(scenario):
    depth = limits.MAX_NESTING_PREFIX_LENGTH
    yield
    await send_markdown(
        scenario,
        [
            fill_text("@x\n\n" + ">" * depth, "a\n"),
            fill_text("@x\n\n" + "- " * (depth // 2), "a\n"),
            fill_text("", "@" + "\u00ad" * 255),
            fill_text("", "@o "),
        ],
    )


@register_case
async def run_invalid_bodies(scenario):
    anonymous, value_count = scenario.team.create_client(None), limits.MAX_REQUEST_VALUES - 10
    agents = [{"name": "A", "skills": [{}] * count} for count in (690_000, value_count // 2)]
    sign_ins = [dict.fromkeys(map("{:x}".format, range(count)), 0) for count in (200_000, value_count)]
    yield
    for agent, sign_in in zip(agents, sign_ins, strict=True):
        await gather_in_batches(10, lambda _, body=agent: scenario.send("POST", "/v1/agents", body))
        await gather_in_batches(
            10, lambda _, body=sign_in: scenario.send("POST", "/v1/sessions", body, client=anonymous)
        )


async def create_issue_ids(team):
    return [
        issue["id"]
        for issue in await gather_in_batches(limits.MAX_BATCH_ISSUES, lambda _: team.owner.create_issue())
    ]


@register_case
async def run_contended_batch(scenario):
    team, issue_ids = scenario.team, await create_issue_ids(scenario.team)
    commenter = Client(team.http, scenario.other_replica_url, team.owner.token)

    async def comment_repeatedly():
        while True:
            await scenario.send(
                "POST", f"/v1/issues/{issue_ids[250]}/comments", {"body": "a"}, client=commenter
            )
            await asyncio.sleep(0.1)

    yield
    commenting = asyncio.create_task(comment_repeatedly())
    for priority in ("low", "high", "urgent"):
        await scenario.send(
            "POST", "/v1/issues/batch", {"issue_ids": issue_ids, "change": {"priority": priority}}
        )
    commenting.cancel()


@register_case
async def run_batch_of_descriptions(scenario):
    batch = {
        "issue_ids": await create_issue_ids(scenario.team),
        "change": {"description": build_distinct_words(4000)},
    }
    yield
    await scenario.send("POST", "/v1/issues/batch", batch)


@register_case
async def run_longest_descriptions(scenario):
    issue = {"title": "Words", "description": build_distinct_words(limits.MAX_TEXT_BYTES // 5)}
    yield
    await gather_in_batches(10, lambda _: scenario.send("POST", "/v1/issues", issue))


@register_case
async def run_large_pages(scenario):
    path = f"/v1/issues/{(await scenario.team.owner.create_issue())['id']}/comments"
    await gather_in_batches(
        500, lambda _: scenario.team.owner.post(path, {"body": "x" * 248 * KIB}), batch_size=4
    )
    yield
    for reader_count in (4, 40):
        await gather_in_batches(reader_count, lambda _: scenario.send("GET", f"{path}?limit=500"))


@register_case
async def run_list_flood(scenario):
    await create_issue_ids(scenario.team)
    yield
    await gather_in_batches(200, lambda _: scenario.send("GET", "/v1/issues?limit=500"), batch_size=200)


@register_case
async def run_uploads(scenario):
    path = f"/v1/issues/{(await scenario.team.owner.create_issue())['id']}/attachments?name=big"
    yield
    await gather_in_batches(
        10, lambda _: scenario.send("POST", path, data=stream_zeros(limits.MAX_ATTACHMENT_BYTES))
    )


@register_case
async def run_downloads(scenario):
    owner = scenario.team.owner
    path = f"/v1/issues/{(await owner.create_issue())['id']}/attachments"
    attachment = await owner.post(path, name="big", data=stream_zeros(limits.MAX_ATTACHMENT_BYTES))
    yield
    await gather_in_batches(20, lambda _: scenario.send("GET", f"/v1/attachments/{attachment['id']}"))


@register_case
async def run_thread_deletion(scenario):
    issue, root = await create_thread(scenario.team, 10_000)
    yield
    await scenario.send("DELETE", f"/v1/comments/{root['id']}")
    await scenario.send("DELETE", f"/v1/issues/{issue['id']}")
    await asyncio.sleep(5)


@register_case
async def run_issue_deletion(scenario):
    await enlarge_workspace(scenario.stack, scenario.team, issues=1, comments=100_000)
    yield
    await scenario.send("DELETE", "/v1/issues/CAL-2")
    await asyncio.sleep(15)


@register_case
async def run_sign_ins(scenario):
    anonymous = scenario.team.create_client(None)

    async def sign_in(index):
        code = (await scenario.team.owner.post("/v1/sign-in-links"))["code"]
        headers = {"X-Callup-CSRF": f"{index:032x}"}
        await scenario.send("POST", "/v1/sessions/link", {"code": code}, client=anonymous, headers=headers)

    yield
    await gather_in_batches(10_000, sign_in, batch_size=4)


def get_replica_urls(stack):
    return [
        f"http://127.0.0.1:{stack.data_directory.allocate_port(child.name)}"
        for child in stack.replicas["comments"]
    ]


async def measure_case(stack, name):
    url, other_replica_url = get_replica_urls(stack)
    async with create_team(stack) as team, create_team(stack) as quiet_team:
        team.url = team.owner.url = url
        scenario = Scenario(stack, team, other_replica_url, Counter())
        case = CASES[name](scenario)
        await anext(case)
        await asyncio.sleep(_SETTLE_SECONDS)
        async with measure_impact(stack, url, quiet_team) as impact:
            started_at = time.perf_counter()
            await anext(case, None)
            seconds = time.perf_counter() - started_at
            await asyncio.sleep(_SETTLE_SECONDS)
    return {
        "case": name,
        "statuses": ", ".join(f"{count} x {status}" for status, count in sorted(scenario.statuses.items())),
        "seconds": seconds,
        "quiet p50 ms": impact.median_ms,
        "quiet max ms": impact.slowest_ms,
        "peak MB": impact.peak_mb,
        "in": impact.peak_service,
        "MongoDB MB": impact.mongodb_mb,
        "target": "met" if impact.meets_target and max(scenario.statuses, default=0) < 500 else "MISSED",
    }


async def main(cases):
    rows = []
    async with run_temporary_stack(replicas=2) as stack:
        for name in cases or CASES:
            rows.append(await measure_case(stack, name))
            print(tabulate(rows[-1:], "keys", floatfmt=".1f"), file=sys.stderr)
    print(tabulate(rows, "keys", floatfmt=".1f"))
    return any(row["target"] != "met" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), metavar="CASE", help=", ".join(CASES))
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
