"""The chart on a real API server with its controllers. With no node, Pods are admitted and never run."""

import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial

import pytest
import yaml

from callup_local.data_directory import lock_data_directory
from callup_local.processes import ChildProcess
from callup_runtime.files import write_private_file
from tests.deploy.programs import CHART, find_tool, render_chart, run_program
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

STRICT_DRY_RUN = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    """Yields a function that runs kubectl or helm, in a namespace that enforces `restricted`."""
    async with AsyncExitStack() as exit_stack:
        data_directory = exit_stack.enter_context(lock_data_directory(tmp_path_factory.mktemp("cluster")))
        home = data_directory.path
        token = data_directory.ensure_secret("admin")
        port = data_directory.allocate_port("api")
        store, peers = (
            f"http://127.0.0.1:{data_directory.allocate_port(name)}" for name in ("etcd", "peers")
        )
        run_program("openssl", "genrsa", "-out", home / "accounts.key", "2048")
        write_private_file(home / "tokens.csv", f"{token},admin,1,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certs/apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "trial"}}
            ],
            "current-context": "test",
        }
        write_private_file(home / "config", json.dumps(config))

        async def run_client(name, *arguments, **options):
            env = {"KUBECONFIG": str(home / "config"), "KUBECACHEDIR": str(home / "cache")}
            return await asyncio.to_thread(run_program, find_tool(name), *arguments, env=env, **options)

        def spawn_process(name, options):
            child = ChildProcess(name, [find_tool(name), *options.split()], data_directory, cwd=home)
            exit_stack.push_async_callback(child.kill)
            child.spawn()
            return child

        async def is_ready():
            return (await run_client("kubectl", "get", "--raw", "/readyz", status=None)).returncode == 0

        spawn_process(
            "etcd", f"--listen-client-urls {store} --advertise-client-urls {store} --listen-peer-urls {peers}"
        )
        await spawn_process(
            "kube-apiserver",
            f"--etcd-servers {store} --cert-dir certs --bind-address 127.0.0.1 --secure-port {port} "
            "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens.csv "
            "--authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 "
            "--service-account-key-file accounts.key --service-account-signing-key-file accounts.key "
            f"--service-account-issuer {server['server']}",
        ).wait_until(is_ready)
        spawn_process(
            "kube-controller-manager",
            "--kubeconfig config --leader-elect=false --secure-port 0 "
            "--controllers deployment,replicaset,job,serviceaccount,garbagecollector",
        )
        await run_client("kubectl", "create", "namespace", "trial")
        labels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        await run_client("kubectl", "label", "namespace", "trial", *labels)
        yield run_client


@pytest.mark.parametrize("values", ["minimal", "operators", "monitored"])
async def test_strict_dry_run_accepts_the_chart(cluster, values):
    custom_resource_groups = ("keda.sh/", "monitoring.coreos.com/")
    objects = [
        item for item in render_chart(values) if not item["apiVersion"].startswith(custom_resource_groups)
    ]

    await cluster("kubectl", *STRICT_DRY_RUN, stdin=yaml.safe_dump_all(objects))


async def test_dry_run_rejects_a_pod_that_may_run_as_root(cluster):
    root_manifests = yaml.safe_dump_all(render_chart("minimal")).replace(
        "runAsNonRoot: true", "runAsNonRoot: false"
    )

    assert "PodSecurity" in (await cluster("kubectl", *STRICT_DRY_RUN, stdin=root_manifests, status=1)).stderr


async def test_chart_installs_and_upgrades_and_its_pods_are_admitted(cluster):
    async def list_pods(selector):
        return json.loads((await cluster("kubectl", "get", "pods", "-l", selector, "-o", "json")).stdout)[
            "items"
        ]

    async def install_release(values):
        command = "helm", "upgrade", "--install", "callup", CHART, "-f", CHART / f"ci/{values}-values.yaml"
        install_task = asyncio.create_task(cluster(*command, "--timeout", "2m"))
        [job] = await wait_until(
            partial(list_pods, "app.kubernetes.io/component=install,batch.kubernetes.io/job-name"),
            lambda pods: [pod["status"]["phase"] for pod in pods] == ["Pending"],
        )
        # With no node the job cannot run. prove_secure.py runs its command.
        patch_options = "--subresource=status", "--type=merge", "-p", '{"status":{"phase":"Succeeded"}}'
        await cluster("kubectl", "patch", "pod", job["metadata"]["name"], *patch_options)
        await install_task

    list_service_pods = partial(list_pods, "app.kubernetes.io/component!=install")
    await install_release("minimal")
    await wait_until(list_service_pods, lambda pods: len(pods) == 8)
    await install_release("operators")
    await wait_until(
        list_service_pods, lambda pods: len({pod["metadata"]["name"].rsplit("-", 1)[0] for pod in pods}) == 8
    )

    events = await cluster(
        "kubectl", "get", "events", "--field-selector", "reason=FailedCreate", "-o", "json"
    )
    assert [item["message"] for item in json.loads(events.stdout)["items"]] == []
    await cluster("helm", "uninstall", "callup")


def test_the_compose_file_is_valid_and_has_no_default_secret():
    command = find_tool("docker-compose"), "-f", ROOT / "deploy/compose.yaml", "config", "--quiet"
    secrets = dict.fromkeys(("CALLUP_SECRET_KEYS", "MONGO_PASSWORD", "KAFKA_PASSWORD"), "x" * 32)

    run_program(*command, env=secrets)
    for name in secrets:
        assert name in run_program(*command, env=secrets | {name: ""}, status=1).stderr
