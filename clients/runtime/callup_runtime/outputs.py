"""An output that is too long for a comment is uploaded in full, and `finished` carries an excerpt."""

import json
import logging

from tenacity import retry, retry_if_not_result, wait_fixed

from callup_contracts import limits
from callup_runtime.api_client import ApiClient, ApiError
from callup_runtime.execution_log import truncate_middle
from callup_runtime.journal import Journal

log = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 2


def spool_output(journal: Journal, run_id: str, output: str) -> str:
    """Return the text for the `finished` frame. If that is an excerpt, `output` is stored for upload."""
    character_limit = limits.MAX_TEXT_BYTES
    excerpt = truncate_middle(output, character_limit)
    while len(json.dumps(excerpt, ensure_ascii=False).encode()) > limits.MAX_TEXT_BYTES:
        character_limit = character_limit * 9 // 10
        excerpt = truncate_middle(output, character_limit)
    if excerpt != output:
        character_limit = limits.MAX_ATTACHMENT_BYTES
        while len(content := truncate_middle(output, character_limit).encode()) > limits.MAX_ATTACHMENT_BYTES:
            character_limit = character_limit * 9 // 10
        journal.add_output(run_id, content)
    return excerpt


async def upload_outputs(api: ApiClient, token: str, journal: Journal) -> None:
    """Runs until cancelled."""
    while True:
        await _upload_pending_outputs(api, token, journal)


@retry(retry=retry_if_not_result(bool), wait=wait_fixed(_RETRY_DELAY_SECONDS))
async def _upload_pending_outputs(api: ApiClient, token: str, journal: Journal) -> bool:
    """Each attempt tries every output, so that one failing upload blocks no other."""
    results = [
        await _upload_output(api, token, journal, run_id) for run_id in await journal.wait_for_outputs()
    ]
    return all(results)


async def _upload_output(api: ApiClient, token: str, journal: Journal, run_id: str) -> bool:
    """Return False after a transient error. Otherwise the output is removed from `journal`."""
    try:
        await api.send_request(
            "POST",
            "/v1/runtimes/self/outputs",
            token,
            query={"run_id": run_id},
            body=journal.read_output(run_id),
        )
    except ApiError as error:
        if error.status is None or error.status in (408, 429) or error.status >= 500:
            return False
        log.warning("The server rejected the full output of run %s: %s", run_id, error)
    journal.remove_output(run_id)
    return True
