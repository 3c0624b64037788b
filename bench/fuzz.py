"""A seeded search for requests that use too much CPU: `python -m bench.fuzz [--seed N] [--requests N]`.

It sends Markdown built from repeated fragments, and JSON bodies built from the OpenAPI document with one part
enlarged. The exit status is 1 if a request exceeds the CPU cap or gets a 5xx, or the quiet workspace slows.
"""

import argparse
import itertools
import json
import random
import sys

import psutil
import uvloop
from tabulate import tabulate

from bench.common import run_temporary_stack
from bench.neighbor import measure_impact
from callup_contracts import limits
from tests.support.team import create_team

MAX_CPU_SECONDS = 1.5
_FRAGMENTS = [
    *"@＠`>[]()<\\*_ \n\t&;!#-+|~=:\"'/.aé1\u00ad\u0301\u0323\u200b\u1161\ufdfa\uff9e小😀\x01",
    *(
        "@Ada",
        "@Ol",
        "```",
        "<!--",
        "-->",
        "<div>",
        "<pre",
        "</",
        "1. ",
        "- ",
        "\n\n",
        "    ",
        "[a]: ",
        "&#x20;",
    ),
    *("](", "![", "://", "www.", "(mention://agent/a)", "<?", "<![CDATA[", "a@b.co", "/note"),
]
_REVOKING_PATHS = ("/v1/me/password", "/v1/members/")


def generate_text(rng, byte_count):
    """One to three runs, each of a short unit repeated: the shape that exposes superlinear parsers."""
    run_count, runs = rng.randint(1, 3), []
    for _ in range(run_count):
        unit = "".join(rng.choices(_FRAGMENTS, k=rng.randint(1, 4)))
        runs.append(unit * rng.choice((100, *[byte_count] * 3)))
    return "".join(run.encode()[: byte_count // run_count].decode(errors="ignore") for run in runs)


class BodyGenerator:
    """Builds bodies that follow a schema, except for the one part that is enlarged."""

    def __init__(self, rng, schemas, ids):
        self._rng, self._schemas, self._ids, self._serial = rng, schemas, ids, itertools.count()

    def generate_value(self, schema, *, enlarge, name=""):
        rng = self._rng
        if "$ref" in schema:
            return self.generate_value(
                self._schemas[schema["$ref"].rpartition("/")[2]], enlarge=enlarge, name=name
            )
        if "anyOf" in schema:
            return self.generate_value(schema["anyOf"][0], enlarge=enlarge, name=name)
        if enlarge and rng.random() < 0.15:
            count = rng.choice((5000, 14_000, 150_000))
            return rng.choice(([{}] * count, [0] * count, dict.fromkeys(map(str, range(count)), 0)))
        if properties := schema.get("properties"):
            enlarged = rng.choice(list(properties)) if enlarge else None
            names = [key for key in properties if key == enlarged or key in schema.get("required", ())]
            return {
                key: self.generate_value(properties[key], enlarge=key == enlarged, name=key) for key in names
            }
        if schema.get("type") in ("array", "object"):
            count = min(rng.choice((1, 100, 2000, 10_000)) if enlarge else 1, schema.get("maxItems", 10_000))
            item_schema = schema.get("items") or schema.get("additionalProperties") or {}
            item_schema = item_schema if isinstance(item_schema, dict) else {}
            items = [
                self.generate_value(item_schema, enlarge=enlarge and count == 1, name=name)
                for _ in range(count)
            ]
            return (
                items
                if schema["type"] == "array"
                else {f"K{index}": item for index, item in enumerate(items)}
            )
        if "enum" in schema:
            return rng.choice(schema["enum"])
        if schema.get("type") in ("integer", "number", "boolean"):
            return rng.choice((1, 10**18)) if schema["type"] != "boolean" else rng.random() < 0.5
        if enlarge:
            return generate_text(
                rng, schema.get("maxLength") or rng.choice((limits.MAX_TEXT_BYTES, limits.MIB))
            )
        return self._ids.get(name.removesuffix("s"), f"name-{next(self._serial)}")


async def create_resources(team):
    """Returns an id for each path parameter and field that refers to a resource."""
    owner, runtime = team.owner, await team.add_runtime(connect=False)
    agent, issue = await owner.create_agent("Ada", runtime), await owner.create_issue()
    action = {"name": "Review", "body": "Review it", "target": {"type": "agent", "id": agent["id"]}}
    resources = {
        "issue": issue,
        "issue_id": issue,
        "agent_id": agent,
        "leader_id": agent,
        "id": agent,
        "comment_id": await owner.post_comment(issue, "First"),
        "chat_id": await owner.post("/v1/chats", {"agent_id": agent["id"]}),
        "squad_id": await owner.post("/v1/squads", {"name": "Core", "leader_id": agent["id"]}),
        "project_id": await owner.post("/v1/projects", {"name": "Shop"}),
        "action_id": await owner.post("/v1/quick-actions", action),
    }
    return {name: resource["id"] for name, resource in resources.items()} | {"runtime_id": runtime.id}


def generate_requests(rng, document, ids):
    operations = [
        (method.upper(), path, content["schema"])
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if (content := operation.get("requestBody", {}).get("content", {}).get("application/json"))
        and not path.startswith(_REVOKING_PATHS)
    ]
    bodies = BodyGenerator(rng, document["components"]["schemas"], ids)
    while True:
        method, path, schema = rng.choice(operations)
        yield method, path, bodies.generate_value(schema, enlarge=True)
        text = "@x " + generate_text(rng, limits.MAX_TEXT_BYTES - 10) + "\n\n@x"
        yield rng.choice(
            (
                ("POST", "/v1/issues/{issue}/comments/preview", {"body": text}),
                ("POST", "/v1/issues/{issue}/comments", {"body": text}),
                ("PATCH", "/v1/issues/{issue}", {"description": text}),
            )
        )


async def main(seed, requests):
    rng, rows = random.Random(seed), []
    async with (
        run_temporary_stack() as stack,
        create_team(stack) as team,
        create_team(stack) as quiet_team,
    ):
        ids, service = await create_resources(team), psutil.Process(stack.children["comments"].pid)
        generated = generate_requests(rng, await team.owner.get("/openapi.json"), ids)
        async with measure_impact(stack, stack.url, quiet_team) as impact:
            for method, template, body in itertools.islice(generated, requests):
                path = "/".join(
                    ids.get(part[1:-1], part) if "{" in part else part for part in template.split("/")
                )
                data = json.dumps(body, ensure_ascii=False).encode()
                cpu_before = sum(service.cpu_times()[:2])
                status, _ = await team.owner.send(
                    method, path, data=memoryview(data), headers={"X-Callup-CSRF": "1"}
                )
                cpu_seconds = sum(service.cpu_times()[:2]) - cpu_before
                rows.append(
                    (
                        cpu_seconds,
                        status,
                        f"{method} {template}",
                        ascii(data[:60].decode(errors="ignore")),
                    )
                )
    failures = [row for row in rows if row[0] > MAX_CPU_SECONDS or row[1] >= 500]
    print(tabulate(failures or sorted(rows, reverse=True)[:5], ["CPU s", "status", "request", "body"]))
    accepted_count = sum(row[1] < 300 for row in rows)
    print(f"\n{len(rows)} requests, {accepted_count} accepted, {len(failures)} over the cap or answered 5xx.")
    print(
        f"Slowest quiet comment: {impact.slowest_ms:.0f} ms. "
        f"Peak: {impact.peak_mb:.0f} MB in {impact.peak_service}."
    )
    return bool(failures) or not impact.meets_target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, default=600)
    sys.exit(uvloop.run(main(**vars(parser.parse_args()))))
