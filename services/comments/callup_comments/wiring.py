"""Builds the objects that connect `core` to the feature packages."""

from functools import partial

from callup_chassis.auth.keyring import Keyring
from callup_chassis.mongo.client import Mongo
from callup_chassis.outbox.relay import Outbox
from callup_chassis.service import Service
from callup_comments.attachments.models import DiscardUploadJob
from callup_comments.attachments.tasks import discard_upload
from callup_comments.core.context import AppDependencies
from callup_comments.core.database import Database
from callup_comments.core.jobs import JobRunner
from callup_comments.core.peers import RouterClient, SchedulerClient
from callup_comments.core.write_batcher import ResponseErasureHooks, WriteBatcher
from callup_comments.erasure.models import ErasureJob
from callup_comments.erasure.stored_responses import check_response_not_deleted, get_response_content_keys
from callup_comments.erasure.tasks import Eraser
from callup_comments.squads.tasks import ReassignSquadIssues, reassign_squad_issues


def build_write_batcher(db: Database, outbox: Outbox) -> WriteBatcher:
    erasure_hooks = ResponseErasureHooks(
        get_content_keys=get_response_content_keys, check_not_deleted=check_response_not_deleted
    )
    return WriteBatcher(db, outbox, erasure_hooks)


def build_dependencies(service: Service, outbox: Outbox, keyring: Keyring) -> AppDependencies:
    """The caller must close `router` and `scheduler`."""
    db = Database(service.mongo)
    return AppDependencies(
        settings=service.settings,
        db=db,
        directories=service.directories,
        write_batcher=build_write_batcher(db, outbox),
        router=RouterClient(service.settings.router_url, service.signer),
        scheduler=SchedulerClient(service.settings.scheduler_url, service.signer),
        signer=service.signer,
        keyring=keyring,
    )


def build_job_runner(dependencies: AppDependencies, mongo: Mongo) -> JobRunner:
    runner = JobRunner(dependencies.db.jobs)
    runner.register(ReassignSquadIssues, partial(reassign_squad_issues, dependencies))
    runner.register(ErasureJob, Eraser(dependencies.db, mongo).run_step)
    runner.register(DiscardUploadJob, partial(discard_upload, dependencies.db))
    return runner
