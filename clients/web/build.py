"""Builds the page into the comments service's package. The wheel's build hook runs this script."""

import fcntl
import gzip
import hashlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from callup_contracts.states import REASON_DESCRIPTIONS, StatusCategory
from nodejs import run_npm

WEB_DIRECTORY = Path(__file__).resolve().parent
OUTPUT_DIRECTORY = WEB_DIRECTORY.parent.parent / "services/comments/callup_comments/built_page"
GENERATED_DIRECTORY = WEB_DIRECTORY / "src/generated"


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def is_up_to_date(stamp_file: Path, fingerprint: str) -> bool:
    return stamp_file.exists() and stamp_file.read_text() == fingerprint


def install_dependencies() -> None:
    stamp_file = WEB_DIRECTORY / "node_modules/.fingerprint"
    fingerprint = hash_files([WEB_DIRECTORY / "package-lock.json"])
    if not is_up_to_date(stamp_file, fingerprint):
        run_npm("ci", "--include=dev", "--loglevel=error", cwd=WEB_DIRECTORY)
        stamp_file.write_text(fingerprint)


def write_contract_constants() -> Path:
    """Export the reason descriptions and status categories, which the page shares with the API and CLI."""
    GENERATED_DIRECTORY.mkdir(exist_ok=True)
    path = GENERATED_DIRECTORY / "constants.json"
    path.write_text(json.dumps({"reasons": REASON_DESCRIPTIONS, "categories": get_args(StatusCategory)}))
    return path


def build_page() -> None:
    install_dependencies()
    constants_file = write_contract_constants()
    source_files = [
        path
        for path in [*WEB_DIRECTORY.iterdir(), *(WEB_DIRECTORY / "src").rglob("*")]
        if path.is_file() and path.parent != GENERATED_DIRECTORY
    ]
    stamp_file = OUTPUT_DIRECTORY / "fingerprint"
    fingerprint = hash_files([constants_file, *source_files])
    if is_up_to_date(stamp_file, fingerprint):
        return
    run_npm("run", "--silent", "build", cwd=WEB_DIRECTORY)
    for asset in list((WEB_DIRECTORY / "dist/assets").iterdir()):
        asset.with_name(f"{asset.name}.gz").write_bytes(gzip.compress(asset.read_bytes()))
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    shutil.move(WEB_DIRECTORY / "dist", OUTPUT_DIRECTORY)
    stamp_file.write_text(fingerprint)


if __name__ == "__main__":
    # Parallel test workers run this script at the same time.
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        build_page()
