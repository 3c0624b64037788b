"""The package that runs each service. This module is importable without the `server` extra."""

SERVICE_MODULES = {
    "comments": "callup_comments",
    "router": "callup_router",
    "scheduler": "callup_scheduler",
    "runtime-gateway": "callup_gateway",
}
