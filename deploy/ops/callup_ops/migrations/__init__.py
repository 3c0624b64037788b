"""Data migrations. Each module `mNNN_name.py` has `async def migrate(service: Service) -> None`.

They run in numeric order while no replica is running, with MongoDB and Kafka connected. Topics exist; indexes
are created afterwards. A migration must be idempotent, because an interrupted one runs again from its start,
and it also runs on the empty databases of a new installation.
"""
