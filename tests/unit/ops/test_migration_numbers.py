"""The order of the migrations is unambiguous."""

from callup_ops.migration_runner import discover_migrations


def test_migration_numbers_are_unique_and_ascending():
    numbers = [int(migration.name[1:4]) for migration in discover_migrations()]

    assert numbers == sorted(set(numbers))
