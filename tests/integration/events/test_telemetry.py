"""The scenario's Prometheus metrics and exported spans."""

import re
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from callup_chassis.kafka.records import ProducerRecord
from callup_comments.operator import open_operator
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

CALLER = "the caller"
EXPECTED_CHILD_PARENT_PAIRS = {
    ("callup-comments: POST", CALLER),
    ("callup-router: process triggers", "callup-comments: POST"),
    ("callup-scheduler: process commands", "callup-router: process triggers"),
    ("callup-runtime-gateway: send task", "callup-scheduler: process commands"),
    ("callup-comments: process results", "callup-scheduler: process commands"),
    ("callup-comments: run", "callup-scheduler: process commands"),
    # The run's output becomes a comment, which is routed in the same trace.
    ("callup-router: process triggers", "callup-comments: process results"),
}


@dataclass(frozen=True, kw_only=True)
class ExportedSpan:
    label: str
    span_id: str
    parent_id: str
    duration_ns: int


def list_spans(scenario, trace_id):
    return [
        ExportedSpan(
            label=f"{get_service_name(resource_spans.resource)}: {span.name}",
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            duration_ns=span.end_time_unix_nano - span.start_time_unix_nano,
        )
        for export in scenario.exports
        for resource_spans in export.resource_spans
        for scope_spans in resource_spans.scope_spans
        for span in scope_spans.spans
        if span.trace_id.hex() == trace_id
    ]


def get_service_name(resource):
    return next(entry.value.string_value for entry in resource.attributes if entry.key == "service.name")


async def scrape_metrics(scenario, service_name):
    """Return each sample's value by its name and label values."""
    url = f"http://127.0.0.1:{scenario.metrics_ports[service_name]}/metrics"
    async with scenario.team.http.get(url) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


async def test_metrics_count_tasks_and_responses_on_a_separate_port(scenario):
    gateway_metrics = await scrape_metrics(scenario, "runtime-gateway")
    comments_metrics = await scrape_metrics(scenario, "comments")

    assert gateway_metrics["callup_comment_to_task_seconds_count",] == 3
    assert gateway_metrics["callup_comment_to_task_seconds_sum",] > 0
    assert comments_metrics["callup_http_responses_total", "201"] > 5
    assert (await scenario.team.owner.expect_error("GET", "/metrics"))["status"] == 404


async def test_each_span_is_a_child_of_the_previous_stage(scenario):
    def list_child_parent_pairs():
        spans = list_spans(scenario, scenario.trace_id)
        labels_by_id = {span.span_id: span.label for span in spans} | {scenario.caller_span_id: CALLER}
        return {(span.label, labels_by_id.get(span.parent_id)) for span in spans}

    await wait_until(list_child_parent_pairs, lambda pairs: pairs == EXPECTED_CHILD_PARENT_PAIRS)

    spans = list_spans(scenario, scenario.trace_id)
    assert [span.parent_id for span in spans].count(scenario.caller_span_id) == 1
    assert all(span.duration_ns >= 0 for span in spans)
    assert list_spans(scenario, scenario.unsampled_trace_id) == []


async def test_event_traceparent_is_sampled_only_if_its_span_is_exported(scenario):
    traceparents = [event["traceparent"].split("-") for event in scenario.events]
    sampled_span_ids = {span_id for _, trace_id, span_id, _ in traceparents if trace_id == scenario.trace_id}

    def get_flags(expected_trace_id):
        return {flags for _, trace_id, _, flags in traceparents if trace_id == expected_trace_id}

    assert (get_flags(scenario.trace_id), get_flags(scenario.unsampled_trace_id)) == ({"01"}, {"00"})
    await wait_until(
        lambda: {span.span_id for span in list_spans(scenario, scenario.trace_id)}, sampled_span_ids.issubset
    )


async def test_backlog_gauges_are_exported_and_cover_alerts_and_dashboard(scenario):
    """A service collects its gauges at startup, so restarts avoid the collection interval."""
    owner, stack = scenario.team.owner, scenario.stack
    runtime = await scenario.team.add_runtime()
    await owner.create_agent("Offline", runtime)
    await runtime.disconnect()
    await runtime.wait_for_presence(online=False)
    await owner.post_comment(scenario.issue, "@Offline hello")
    async with open_operator(stack.settings) as stack_operator:
        await stack_operator.service.kafka.connect()
        await stack_operator.service.kafka.publish([ProducerRecord("triggers", "invalid", b"not json")])
    await wait_until(lambda: "records dead-lettered" in stack.read_log("router"))
    await stack.stop("scheduler")
    await owner.post(f"/v1/issues/{scenario.issue['id']}/comments", {"body": "@Offline again"})
    await stack.get_child("router").restart()

    def has_backlog(metrics):
        lag = metrics.get(("callup_lag_records", "commands"), 0)
        return lag >= 1 and metrics.get(("callup_dead_letters",)) == 1

    # The scheduler's lag is reported while the scheduler is down.
    await wait_until(lambda: scrape_metrics(scenario, "router"), has_backlog)
    await stack.start("scheduler")
    scheduler_metrics = await wait_until(
        lambda: scrape_metrics(scenario, "scheduler"),
        lambda metrics: metrics.get(("callup_survey_timestamp_seconds", "mongodb")),
    )

    assert [scheduler_metrics["callup_waiting_runs", state] for state in ("offline", "online")] == [1, 0]
    assert scheduler_metrics["callup_oldest_wait_seconds", "offline"] > 0
    metrics_by_service = {name: await scrape_metrics(scenario, name) for name in scenario.metrics_ports}
    for name in ("comments", "router", "scheduler"):
        writers = [key[1] for key in metrics_by_service[name] if key[0] == "callup_outbox_age_seconds"]
        assert writers == [name]
    # The gateway reads no gauge from MongoDB, and a timestamp from it would suppress CallupServerUnreachable.
    assert ("callup_survey_timestamp_seconds", "mongodb") not in metrics_by_service["runtime-gateway"]
    exported_names = {key[0] for metrics in metrics_by_service.values() for key in metrics}
    for file_name in ("alerts.yaml", "dashboard.json"):
        text = (ROOT / "deploy/chart/monitoring" / file_name).read_text()
        referenced_names = set(re.findall(r"\b(?:callup|process)_\w+", text))
        assert referenced_names
        assert referenced_names <= exported_names, file_name
