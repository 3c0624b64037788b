"""The use cases of attachments. Files are stored in MongoDB, which every replica shares."""

import hashlib
import unicodedata
from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

from callup_chassis.http.problems import ProblemError, build_invalid_error, build_not_found_error
from callup_chassis.http.throttling import FairLimiter
from callup_comments.attachments import repository
from callup_comments.attachments.models import StoredAttachment
from callup_comments.attachments.uploads import complete_upload, store_upload
from callup_comments.core.context import RequestContext
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues.lookup import find_visible_issue, get_visible_issue
from callup_contracts.ids import generate_id
from callup_contracts.runs import Attachment

# A queued transfer is not read from its socket, so it takes no memory.
_upload_limiter = FairLimiter(per_caller=2, total=32)
_download_limiter = FairLimiter(per_caller=8, total=64)
_MAX_CONTENT_TYPE_LENGTH = 100


class AttachmentDownload(NamedTuple):
    attachment: Attachment
    chunks: AsyncIterator[bytes]


async def upload_attachment(
    context: RequestContext, issue_ref: str, *, name: str, content_type: str, chunks: AsyncIterable[bytes]
) -> Attachment:
    issue, file_id = await get_visible_issue(context, issue_ref), generate_id()
    fingerprint = hashlib.sha256(name.encode() + b"\0")

    async def hash_chunks() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            fingerprint.update(chunk)
            yield chunk

    async with _upload_limiter.acquire(context.member.id):
        size = await store_upload(context.db, issue.id, file_id, hash_chunks())

    async def stage_attachment(uow: UnitOfWork) -> Attachment:
        stored_attachment = StoredAttachment(
            id=file_id,
            name=sanitize_file_name(name),
            size=size,
            content_type=content_type[:_MAX_CONTENT_TYPE_LENGTH],
            issue_id=issue.id,
            member_id=context.member.id,
            created_at=uow.now,
        )
        return await complete_upload(uow, stored_attachment)

    try:
        key = await context.build_idempotency_key(fingerprint.digest())
        attachment = await context.write(Attachment, stage_attachment, key=key)
    except ProblemError:
        await context.db.files.delete_file(file_id)
        raise
    if attachment.id != file_id:
        # The response was replayed, so this file is a duplicate.
        await context.db.files.delete_file(file_id)
    return attachment


async def download_attachment(context: RequestContext, attachment_id: str) -> AttachmentDownload:
    """The file is read only as `chunks` is iterated."""
    file_id = attachment_id.lower()
    attachment = (await repository.load_attachments(context.db, [file_id])).get(file_id)
    if attachment is None or not await find_visible_issue(context, attachment.issue_id):
        raise build_not_found_error("attachment", attachment_id)

    async def read_chunks() -> AsyncIterator[bytes]:
        async with _download_limiter.acquire(context.actor.author.id):
            async for chunk in context.db.files.download_file(file_id):
                yield chunk

    return AttachmentDownload(attachment=attachment.to_attachment(), chunks=read_chunks())


async def get_uploaded_attachments(
    context: RequestContext, issue_id: str, attachment_ids: list[str]
) -> list[Attachment]:
    """Without duplicates. Raises a 422 error unless the principal uploaded each to this issue."""
    if not attachment_ids:
        return []
    attachments = await repository.load_attachments(context.db, attachment_ids)
    for attachment_id in attachment_ids:
        attachment = attachments.get(attachment_id)
        if attachment is None or (attachment.issue_id, attachment.member_id) != (
            issue_id,
            context.actor.author.id,
        ):
            raise build_invalid_error(
                f"attachment_ids: you have uploaded no file {attachment_id!r} to this issue."
            )
    return [attachments[attachment_id].to_attachment() for attachment_id in dict.fromkeys(attachment_ids)]


def sanitize_file_name(name: str) -> str:
    """The last component of a path, without control or format characters."""
    base_name = unicodedata.normalize("NFC", name).replace("\\", "/").rpartition("/")[2]
    printable_name = "".join(
        character for character in base_name if unicodedata.category(character) not in ("Cc", "Cf")
    ).strip()
    return printable_name if printable_name.strip(".") else "file"
