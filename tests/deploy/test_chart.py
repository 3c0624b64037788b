"""The chart's cross-references, which an API server does not validate. `make prove` uses a real one."""

import re

import pytest
import yaml

from callup_chassis.settings import Settings
from callup_contracts.frames import CONNECT_PATH
from callup_contracts.topology import TOPIC_CONSUMERS
from tests.deploy.programs import CHART, find_promtool, render_chart, run_program
from tests.support.paths import ROOT


def find_values(node, key):
    """Every value of `key`, at any depth."""
    if isinstance(node, dict):
        yield from [node[key]] if key in node else []
        node = list(node.values())
    for item in node if isinstance(node, list) else ():
        yield from find_values(item, key)


@pytest.mark.parametrize("values", ["minimal", "operators", "monitored"])
def test_every_reference_in_the_chart_resolves(values):
    objects = {(item["kind"], item["metadata"]["name"]): item for item in render_chart(values)}
    pods = {
        name: item["spec"]["template"]
        for (_, name), item in objects.items()
        if "template" in item.get("spec", {})
    }
    chart_values = yaml.safe_load((CHART / f"ci/{values}-values.yaml").read_text())
    manifests = list(objects.values())

    def select_pods(labels):
        return [name for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()]

    secrets = {
        *find_values(manifests, "secretName"),
        *(ref["name"] for ref in find_values(manifests, "secretKeyRef")),
    }
    assert secrets == {*find_values(chart_values, "secret"), *find_values(chart_values, "tlsSecret")}
    for target in find_values(manifests, "scaleTargetRef"):
        assert "replicas" not in objects["Deployment", target["name"]]["spec"]
    for ref in find_values(manifests, "authenticationRef"):
        assert ("TriggerAuthentication", ref["name"]) in objects
    for backend in find_values(manifests, "service"):
        assert backend["port"]["name"] == objects["Service", backend["name"]]["spec"]["ports"][0]["name"]
    for name, pod in pods.items():
        assert_pod_is_consistent(pod["spec"], objects)
        if name == "callup-install":
            continue
        resources = [
            objects[kind, name] for kind in ("Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy")
        ]
        deployment, service, budget, policy = (item["spec"] for item in resources)
        for selector in (deployment["selector"], budget["selector"], policy["podSelector"]):
            assert select_pods(selector["matchLabels"]) == [name]
        assert select_pods(service["selector"]) == [name]
        port_names = {
            port
            for key in ("port", "targetPort")
            for port in find_values(resources, key)
            if isinstance(port, str)
        }
        assert port_names == {port["name"] for port in pod["spec"]["containers"][0]["ports"]}


def assert_pod_is_consistent(pod, objects):
    [container] = pod["containers"]
    env = {item["name"]: item.get("value") for item in container["env"]}
    assert {name.removeprefix("CALLUP_").lower() for name in env} <= Settings.model_fields.keys()
    assert pod["enableServiceLinks"] is False
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}
    files = {
        f"{mounts[item['name']]}/{path}" for item in pod["volumes"] for path in find_values(item, "path")
    }
    assert files == {value for name, value in env.items() if name.endswith("_FILE")}
    for peer in ("ROUTER", "SCHEDULER"):
        host, port = re.fullmatch(r"http://(.+):(\d+)", env[f"CALLUP_{peer}_URL"]).groups()
        assert objects["Service", host]["spec"]["ports"][0]["port"] == int(port)
    for port in container.get("ports", []):
        assert env[{"http": "CALLUP_PORT", "metrics": "CALLUP_METRICS_PORT"}[port["name"]]] == str(
            port["containerPort"]
        )


def test_log_days_is_passed_only_when_set():
    def list_values(*options):
        variables = [
            variable for env in find_values(render_chart("minimal", *options), "env") for variable in env
        ]
        return [variable["value"] for variable in variables if variable["name"] == "CALLUP_LOG_DAYS"]

    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())

    assert list_values() == []
    assert list_values("--set", "logDays=365") == ["365"] * 5
    assert compose["services"]["install"]["environment"]["CALLUP_LOG_DAYS"] == "${CALLUP_LOG_DAYS:-}"


def test_maintenance_replaces_every_workload_with_one_idle_pod():
    rendered = render_chart("monitored", "--set", "maintenance=true")
    objects = {(item["kind"], item["metadata"]["name"]): item for item in rendered}

    workloads = {
        key: item["spec"]["template"] for key, item in objects.items() if "template" in item.get("spec", {})
    }

    assert list(workloads) == [("Deployment", "callup-maintenance")]
    assert not list(find_values(rendered, "scaleTargetRef"))
    assert_pod_is_consistent(workloads["Deployment", "callup-maintenance"]["spec"], objects)


def test_keda_scales_on_the_consumer_groups_and_ingress_routes_sockets_to_the_gateway():
    objects = render_chart("monitored", "--set", "ingress.enabled=true")

    consumer_groups = {
        (item["topic"], item["consumerGroup"]) for item in find_values(objects, "metadata") if "topic" in item
    }
    [paths] = find_values(objects, "paths")

    assert consumer_groups == {
        (f"callup.{topic}.v1", f"callup.{name}.{topic}")
        for topic, name in TOPIC_CONSUMERS.items()
        if topic != "steps"
    }
    assert {item["path"]: item["backend"]["service"]["name"] for item in paths} == {
        CONNECT_PATH: "callup-runtime-gateway",
        "/": "callup-comments",
    }


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("signing.secret=", "signing"),
        ("publicUrl=callup.example.com", "publicUrl"),
        ("services.router.replica=3", "replica"),
        ("kafka.username=callup", "kafka.password.secret"),
    ],
)
def test_invalid_value_is_named_in_the_error(setting, expected):
    with pytest.raises(AssertionError, match=f"(?s)Error: .*{expected}"):
        render_chart("minimal", "--set", setting)


def test_every_alert_has_a_firing_test_and_a_runbook_entry():
    tests = ROOT / "tests/deploy/alerts.yaml"
    alerts = set(find_values(yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text()), "alert"))
    cases = find_values(yaml.safe_load(tests.read_text()), "alert_rule_test")

    run_program(find_promtool(), "test", "rules", tests)

    assert {case["alertname"] for group in cases for case in group if case.get("exp_alerts")} == alerts
    assert (
        set(re.findall(r"^### (Callup\w+)", (ROOT / "docs/operating.md").read_text(), re.MULTILINE)) == alerts
    )
