"""The scheduler's internal HTTP endpoint."""

from starlette.requests import Request
from starlette.responses import Response

from callup_chassis.http.problems import build_not_found_error
from callup_chassis.serialization import encode_json
from callup_scheduler.repository import SchedulerRepository


async def get_run_permissions(repository: SchedulerRepository, request: Request) -> Response:
    """Return the current permissions of a run's token. The comments service's projection can be stale."""
    run_id = request.path_params["run_id"]
    permissions = await repository.find_run_permissions(run_id)
    if permissions is None:
        raise build_not_found_error("run", run_id)
    return Response(encode_json(permissions), media_type="application/json")
