"""The upgrade finishes the erasures that the release left undone."""

from tests.integration.migration.dataset import ATTACHMENT_CONTENT, DELETED_TEXT
from tests.support.markers import wait_until_erased


async def test_text_that_the_release_kept_after_a_deletion_is_erased(upgraded):
    owner, data = upgraded.team.owner, upgraded.data

    await wait_until_erased(upgraded.stack, DELETED_TEXT)
    await wait_until_erased(upgraded.stack, data.deleted_comment["body"])

    assert await owner.get(f"/v1/attachments/{data.attachment['id']}") == ATTACHMENT_CONTENT
    assert (await owner.get(f"/v1/comments/{data.reply['id']}"))["body"] == data.reply["body"]
