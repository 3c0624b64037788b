"""The bounded buffer of an event stream's subscriber."""

from callup_comments.event_stream.subscription import EventBatch, StreamEvent, Subscription
from callup_contracts.api.event_stream import LiveEvent


async def test_slow_subscriber_receives_events_up_to_the_limit_and_none_after_the_gap():
    subscription, event = Subscription(), LiveEvent(type="issue.created")
    batches = [EventBatch([StreamEvent(position=str(index), event=event)] * 1000) for index in range(10)]
    for batch in batches:
        subscription.add_batch(batch)

    received_batches = await subscription.receive_batches()
    subscription.add_batch(batches[-1])

    assert received_batches == batches[:6]
    assert await subscription.receive_batches() == []
