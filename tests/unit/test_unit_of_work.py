"""The unit of work detects changed fields by comparing documents with the state in which it loaded them."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pymongo import InsertOne, UpdateOne

from callup_chassis.outbox.transaction import VersionedDocument
from callup_comments.core.identity_map import CachedIdentityMap, IdentityMap
from callup_comments.core.unit_of_work import UnitOfWork


class Article(VersionedDocument):
    id: str
    title: str = ""
    text: str = ""
    note_count: int = 0


class Note(BaseModel):
    id: str
    text: str = ""
    tags: list[str] = []


class ArticleMap(CachedIdentityMap[Article]):
    model = Article
    partial_projection = {"text": 0}
    partial_writable_fields = frozenset({"note_count"})

    def get_collection(self, db):
        return db.articles

    def build_partial_copy(self, document):
        return document.model_copy(update={"text": ""})


class NoteMap(IdentityMap[Note]):
    model = Note

    def get_collection(self, db):
        return db.notes


class InMemoryCollection:
    def __init__(self, namespace, *docs):
        self.namespace, self.queried_ids = namespace, []
        self._docs = {doc["_id"]: doc for doc in docs}

    async def find_by_ids(self, ids, projection=None):
        self.queried_ids += ids
        docs = (self._docs[document_id] for document_id in ids if document_id in self._docs)
        return {doc["_id"]: {name: doc[name] for name in doc.keys() - (projection or {})} for doc in docs}


@pytest.fixture
def db():
    return SimpleNamespace(
        articles=InMemoryCollection(
            "db.articles", {"_id": "a", "version": 3, "title": "Old", "text": "Text"}
        ),
        notes=InMemoryCollection("db.notes", {"_id": "n", "text": "Old", "tags": ["first"]}),
        counters=InMemoryCollection("db.counters"),
    )


@pytest.fixture
def caches():
    return defaultdict(dict)


@pytest.fixture
def uow(db, caches):
    return UnitOfWork(db, caches)


def build_article_update(uow, version, **fields):
    update = {"$set": fields | {"version": version + 1, "outbox_id": uow.transaction.id}}
    query = {"_id": "a", "version": version}
    return UpdateOne(query, update, upsert=False, hint={"_id": 1}, namespace="db.articles")


async def test_unchanged_documents_are_not_written(uow):
    (await uow.get_map(ArticleMap).get("a")).title = "Old"
    await uow.get_map(NoteMap).get("n")
    await uow.counters.load(["c"])

    assert (await uow.flush()).writes == []


async def test_assigned_field_is_written_by_compare_and_set(uow):
    (await uow.get_map(ArticleMap).get("a")).title = "New"

    assert (await uow.flush()).writes == [build_article_update(uow, 3, title="New")]


async def test_list_modified_in_place_is_written(uow):
    (await uow.get_map(NoteMap).get("n")).tags.append("second")

    update = {"$set": {"tags": ["first", "second"]}}
    assert (await uow.flush()).writes == [UpdateOne({"_id": "n"}, update, upsert=False, namespace="db.notes")]


async def test_added_document_is_inserted_with_its_final_values(uow):
    note = Note(id="new")
    uow.get_map(NoteMap).add(note)
    note.text = "Set later"

    expected = InsertOne({"_id": "new", "text": "Set later", "tags": []}, namespace="db.notes")
    assert (await uow.flush()).writes == [expected]


async def test_locked_document_gets_a_new_version_without_changes(uow):
    await uow.get_map(ArticleMap).get("a")
    uow.lock_cached_documents()

    assert (await uow.flush()).writes == [build_article_update(uow, 3)]


async def test_first_increment_inserts_the_counter(uow):
    await uow.counters.load(["c"])

    assert [uow.counters.increment("c"), uow.counters.increment("c")] == [1, 2]
    doc = {"_id": "c", "count": 2, "version": 1, "outbox_id": uow.transaction.id}
    assert (await uow.flush()).writes == [InsertOne(doc, namespace="db.counters")]


async def test_partial_copy_rejects_changes_to_other_fields(uow):
    articles = uow.get_map(ArticleMap)
    await articles.load_partial(["a"])
    articles.get_loaded("a").title = "New"

    with pytest.raises(RuntimeError, match=r"Cannot change \['title'\]"):
        await uow.flush()


async def test_savepoint_ignores_the_changes_of_earlier_writes(uow):
    articles = uow.get_map(ArticleMap)
    (await articles.get("a")).note_count += 1

    uow.set_savepoint()
    article = await articles.get("a")

    assert not uow.has_changes_since_savepoint()
    article.note_count += 1
    assert uow.has_changes_since_savepoint()


async def test_committed_document_is_prefetched_from_the_cache_until_invalidated(db, caches, uow):
    (await uow.get_map(ArticleMap).get("a")).note_count = 1
    await uow.flush()
    uow.update_caches()
    next_uow = UnitOfWork(db, caches)

    await next_uow.get_map(ArticleMap).prefetch([], ["a"])
    next_uow.get_map(ArticleMap).get_loaded("a").note_count += 1

    assert (await next_uow.flush()).writes == [build_article_update(next_uow, 4, note_count=2)]
    assert (db.articles.queried_ids, caches[ArticleMap]["a"].note_count) == (["a"], 1)
    next_uow.invalidate_caches()
    assert caches[ArticleMap] == {}
