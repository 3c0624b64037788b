"""Downloads MongoDB, Java and Kafka into the user's cache, once. Each function may block for minutes.

The wheel's build hook imports this module, so only `platformdirs` may be imported eagerly.
"""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_cache_path
lazy import rattler
lazy from jgo.maven import MavenContext
lazy from jgo.parse import Coordinate
lazy from rich.console import Console
lazy from rich.progress import Progress

from callup_local.errors import StackError, format_cause

MONGODB_VERSION, JAVA_VERSION, KAFKA_VERSION, SLF4J_VERSION = "8.0.23", "25.0.2", "4.2.0", "1.7.36"


def ensure_mongod() -> Path:
    return (
        _find_override("CALLUP_MONGOD")
        or ensure_conda_package("mongodb", MONGODB_VERSION, "CALLUP_MONGOD") / "bin/mongod"
    )


def ensure_java() -> Path:
    return (
        _find_override("CALLUP_JAVA")
        or ensure_conda_package("openjdk", JAVA_VERSION, "CALLUP_JAVA") / "bin/java"
    )


def ensure_kafka_jars() -> Path:
    advice = "set CALLUP_MAVEN_MIRROR to a mirror, or CALLUP_KAFKA_SERVERS to existing brokers"
    return ensure_cached("kafka", KAFKA_VERSION, _install_jars, advice)


def _find_override(variable: str) -> Path | None:
    if not (name := os.environ.get(variable)):
        return None
    if not (executable := shutil.which(name)):
        raise StackError(f"{variable} names {name!r}, which is not a program. Correct it or unset it.")
    return Path(executable).absolute()


def ensure_conda_package(package: str, version: str, variable: str) -> Path:
    def install_package(target: Path, temporary_directory: Path) -> None:
        asyncio.run(_install_package(f"{package} =={version}", target, temporary_directory))

    return ensure_cached(package, version, install_package, f"set {variable} to an installed copy")


def ensure_cached(name: str, version: str, install: Callable[[Path, Path], None], advice: str) -> Path:
    cache = Path(os.environ.get("CALLUP_CACHE_DIR") or user_cache_path("callup")).absolute()
    target = cache / f"{name}-{version}"
    # A conda prefix cannot be renamed, so a marker file shows that an install was not interrupted.
    marker_file, temporary_directory = target / ".complete", cache / f"{target.name}.partial"
    if marker_file.exists():
        return target
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{target.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker_file.exists():
                print(f"Fetching {name} {version} into {cache} (only this once)", flush=True)
                for stale_directory in (target, temporary_directory):
                    shutil.rmtree(stale_directory, ignore_errors=True)
                install(target, temporary_directory)
                shutil.rmtree(temporary_directory, ignore_errors=True)
                marker_file.touch()
    except Exception as error:  # The two package clients have no common base for their errors.
        raise StackError(
            f"Could not fetch {name} {version}: {format_cause(error)}. "
            f"Check the network and try again, or {advice}."
        ) from error
    return target


async def _install_package(spec: str, target: Path, temporary_directory: Path) -> None:
    config = rattler.Config.load_from_default_locations("callup")
    records = await rattler.solve(
        [os.environ.get("CALLUP_CONDA_MIRROR") or "conda-forge"],
        [spec],
        gateway=rattler.Gateway.from_config(config, cache_dir=temporary_directory / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    # rattler draws the progress bars, because a Python reporter can crash the interpreter at exit.
    await rattler.install(records, target, cache_dir=temporary_directory / "packages", config=config)


def _install_jars(target: Path, temporary_directory: Path) -> None:
    mirror = os.environ.get("CALLUP_MAVEN_MIRROR")
    maven = MavenContext(
        repo_cache=temporary_directory,
        local_repos=[],
        remote_repos={"mirror": mirror.rstrip("/")} if mirror else None,
        timeout=60,
    )
    broker = Coordinate("org.apache.kafka", "kafka_2.13", KAFKA_VERSION, scope="compile")
    logger = maven.project("org.slf4j", "slf4j-simple").at_version(SLF4J_VERSION).artifact()
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        task_id = progress.add_task("Kafka", total=None)
        direct, transitive = maven.resolver.resolve([maven.create_dependency(broker)])
        jars = [
            logger,
            *(item.artifact for item in direct + transitive if item.scope in ("compile", "runtime")),
        ]
        target.mkdir()
        with ThreadPoolExecutor(8) as pool:
            for jar in progress.track(
                pool.map(lambda item: item.resolve(), jars), len(jars), task_id=task_id
            ):
                jar.rename(target / jar.name)
