"""Large files in MongoDB, in the GridFS format.

The driver's GridFS client buffers 48 MB for each upload and 16 MB for each download. This one buffers 1 MB.
"""

from collections.abc import AsyncIterable, AsyncIterator

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.transaction import Transaction

_CHUNK_BYTES = 255 * 1024
_CHUNKS_PER_QUERY = 4


class FileStore:
    def __init__(self, mongo: Mongo, service_name: str) -> None:
        self._files = mongo.get_collection(service_name, "files.files")
        self._chunks = mongo.get_collection(service_name, "files.chunks")

    async def create_indexes(self) -> None:
        await self._chunks.create_index({"files_id": 1, "n": 1}, unique=True)

    async def upload_file(self, file_id: str, content: AsyncIterable[bytes]) -> None:
        """If `content` raises, the chunks that were written are deleted."""
        buffer, length = bytearray(), 0
        try:
            async for data in content:
                buffer += data
                if len(buffer) >= _CHUNKS_PER_QUERY * _CHUNK_BYTES:
                    size = len(buffer) - len(buffer) % _CHUNK_BYTES
                    await self._insert_chunks(file_id, length, bytes(buffer[:size]))
                    del buffer[:size]
                    length += size
            if buffer:
                await self._insert_chunks(file_id, length, bytes(buffer))
            await self._files.insert([_build_file_document(file_id, length + len(buffer))])
        except BaseException:
            await self.delete_file(file_id)
            raise

    def insert_in_transaction(self, transaction: Transaction, file_id: str, data: bytes) -> None:
        """Add the file to `transaction`. `data` must be small enough for one transaction."""
        for chunk in _build_chunks(file_id, 0, data):
            transaction.insert(self._chunks, chunk)
        transaction.insert(self._files, _build_file_document(file_id, len(data)))

    async def download_file(self, file_id: str) -> AsyncIterator[bytes]:
        """Yield the chunks in order. The stream is truncated if the file is deleted concurrently."""
        next_index = 0
        while True:
            index_range = {"$gte": next_index, "$lt": next_index + _CHUNKS_PER_QUERY}
            chunks = await self._chunks.find({"files_id": file_id, "n": index_range}, sort={"n": 1})
            for chunk in chunks:
                if chunk["n"] != next_index:
                    return
                yield chunk["data"]
                next_index += 1
            if len(chunks) < _CHUNKS_PER_QUERY:
                return

    async def delete_file(self, file_id: str) -> None:
        """Idempotent: a missing file is not an error."""
        await self._files.delete({"_id": file_id})
        await self._chunks.delete({"files_id": file_id})

    async def _insert_chunks(self, file_id: str, offset: int, data: bytes) -> None:
        await self._chunks.insert(_build_chunks(file_id, offset, data))


def _build_chunks(file_id: str, offset: int, data: bytes) -> list[Document]:
    return [
        {
            "files_id": file_id,
            "n": (offset + start) // _CHUNK_BYTES,
            "data": data[start : start + _CHUNK_BYTES],
        }
        for start in range(0, len(data), _CHUNK_BYTES)
    ]


def _build_file_document(file_id: str, length: int) -> Document:
    return {
        "_id": file_id,
        "filename": file_id,
        "length": length,
        "chunkSize": _CHUNK_BYTES,
        "uploadDate": get_current_time(),
    }
