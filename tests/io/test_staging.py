"""A fault at every file operation of a replacement, of its rollback and of the later recovery."""

import itertools
import logging
import zlib
from contextlib import suppress

import pytest

from sparkfs.errors import SparkfsError
from sparkfs.io.filesystems import join_path
from sparkfs.io.staging import find_unfinished_replacement, stage_output
from tests.io.object_store import ConnectStore, Killed, ObjectStore

TARGET = "s3a://bucket/out"
LEGACY_STAGING = f"s3a://bucket/.out.{zlib.crc32(b'out'):08x}.sparkfs-0123456789ab"
# One file is identical in both outputs, one differs only in content, one in size, and one is in each alone.
OLD = {"a": b"same", "b": b"old 1", "m/c": b"old 2", "old_only": b"old 3"}
NEW = {"a": b"same", "b": b"new 1", "m/c": b"new 2, longer", "new_only": b"new 3"}
RENAME_MODES = ["copy_first", "interleaved", "truncating", "atomic"]
FAULTS = ["error", "timeout", "kill"]


@pytest.fixture(autouse=True)
def disable_warning_log(caplog):
    caplog.set_level(logging.ERROR, "sparkfs")


class Abandoned(Exception):
    pass


def build_objects(tree, root=TARGET):
    return {join_path(root, name): data for name, data in tree.items()}


def replace_output(store, tree=NEW):
    with stage_output(store, TARGET, lambda: None) as staging:
        for path, data in build_objects(tree, staging).items():
            store.write(path, data)


def recover_output(store):
    """Start a write, which recovers earlier ones, and abandon it by raising Abandoned."""
    with stage_output(store, TARGET, raise_abandoned):
        raise Abandoned


def raise_abandoned():
    raise Abandoned


def inject_faults(action, objects, rename_mode, faults, store_class=ObjectStore):
    """Yield the store that `action` leaves, for each kind of fault at each of its operations."""
    for fault in faults:
        for fault_index in itertools.count():
            store = store_class(objects, rename_mode, fault, fault_index)
            with suppress(Killed, Abandoned, OSError, SparkfsError):
                action(store)
            yield store
            if not store.has_failed:
                break


def get_distinct_states(stores):
    """Return the stores' objects without duplicates. The staging directory's random suffix is ignored."""
    states = {}
    for store in stores:
        keys = (key.partition(".out.")[2].partition("/")[2] or key for key in store.objects)
        states[frozenset(zip(keys, store.objects.values(), strict=True))] = store.objects
    return list(states.values())


def assert_complete_copy_exists(objects, outputs):
    store = ObjectStore(objects)
    directories = store.find_by_prefix("s3a://bucket/.out.")
    roots = [TARGET, *(f"{directory}/{name}" for directory in directories for name in ("old", "new"))]
    assert any(store.get_tree(root) in outputs for root in roots), objects


def assert_recovers(objects, rename_mode, outputs, store_class=ObjectStore):
    """Assert that one recovery leaves one of `outputs` at the target, and nothing else."""
    store = store_class(objects, rename_mode)
    with pytest.raises(Abandoned):
        recover_output(store)
    assert store.objects in [build_objects(output) for output in outputs], objects


def check_every_fault(old, new, rename_mode, store_class=ObjectStore):
    outputs = [old, new]
    stores = inject_faults(
        lambda store: replace_output(store, new), build_objects(old), rename_mode, FAULTS, store_class
    )
    for objects in get_distinct_states(stores):
        retries = inject_faults(recover_output, objects, rename_mode, FAULTS, store_class)
        for state in [objects, *get_distinct_states(retries)]:
            assert_complete_copy_exists(state, outputs)
            assert_recovers(state, rename_mode, outputs, store_class)


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
@pytest.mark.parametrize(
    ("old", "new"),
    [(OLD, NEW), ({"": b"old"}, {"": b"new"}), ({}, NEW), ({"a": b"old"}, {"a": b"new", "b": b"new"})],
    ids=["directory", "file", "first_write", "equal_sizes"],
)
def test_one_complete_output_survives_any_two_faults(old, new, rename_mode):
    check_every_fault(old, new, rename_mode)


@pytest.mark.parametrize("rename_mode", ["copy_first", "truncating"])
def test_one_complete_output_survives_any_two_faults_on_connect(rename_mode):
    old, new = ({f"{name}/part-00000.txt": data for name, data in tree.items()} for tree in (OLD, NEW))
    check_every_fault(old, new, rename_mode, ConnectStore)


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
def test_a_single_error_leaves_a_complete_target_and_success_means_the_new_one(rename_mode):
    for fault_index in itertools.count():
        store = ObjectStore(build_objects(OLD), rename_mode, "error", fault_index)
        try:
            replace_output(store)
        except (OSError, SparkfsError):
            assert store.get_tree(TARGET) in (OLD, NEW)
        else:
            assert store.get_tree(TARGET) == NEW
        if not store.has_failed:
            break


def test_the_old_output_is_restored_when_the_sixth_of_eight_copies_fails():
    class FailingStore(ObjectStore):
        def write(self, path, data):
            if path == f"{TARGET}/b" and data == NEW["b"]:
                raise OSError("injected error")
            super().write(path, data)

    store = FailingStore(build_objects(OLD))
    with pytest.raises(SparkfsError, match=f"Cannot write {TARGET}: injected error"):
        replace_output(store)
    assert store.objects == build_objects(OLD)


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
def test_a_reader_detects_exactly_the_partial_targets(rename_mode):
    for killed in inject_faults(replace_output, build_objects(OLD), rename_mode, ["kill"]):
        store = ObjectStore(killed.objects)
        assert (find_unfinished_replacement(store, TARGET) is None) == (store.get_tree(TARGET) in (OLD, NEW))


def replace_as_release_7d56614(store):
    """Run the file operations of `by_renaming` in that release."""
    try:
        store.write(f"{LEGACY_STAGING}/claim", b"sparkfs")
        for path, data in build_objects(NEW, f"{LEGACY_STAGING}/new").items():
            store.write(path, data)
        store.rename(TARGET, f"{LEGACY_STAGING}/old")
        store.rename(f"{LEGACY_STAGING}/new", TARGET)
    finally:
        store.delete(f"{LEGACY_STAGING}/claim")
        if store.exists(f"{LEGACY_STAGING}/old"):
            store.rename(
                f"{LEGACY_STAGING}/old", f"{LEGACY_STAGING}/spent" if store.exists(TARGET) else TARGET
            )
        store.delete(LEGACY_STAGING)


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
def test_a_staging_directory_of_release_7d56614_is_recovered(rename_mode):
    stores = inject_faults(replace_as_release_7d56614, build_objects(OLD), rename_mode, ["kill"])
    for objects in get_distinct_states(stores):
        for state in get_distinct_states(inject_faults(recover_output, objects, rename_mode, FAULTS)):
            assert_recovers(state, rename_mode, [OLD, NEW])


def test_a_backup_that_release_7d56614_had_begun_to_discard_is_restored():
    objects = {
        **build_objects({"a": NEW["a"], "b": NEW["b"]}),
        **build_objects({"m/c": NEW["m/c"], "new_only": NEW["new_only"]}, f"{LEGACY_STAGING}/new"),
        **build_objects({"a": OLD["a"], "b": OLD["b"]}, f"{LEGACY_STAGING}/spent"),
        **build_objects({"m/c": OLD["m/c"], "old_only": OLD["old_only"]}, f"{LEGACY_STAGING}/old"),
    }
    assert_recovers(objects, "interleaved", [OLD])


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
def test_recovery_deletes_no_file_that_was_added_after_a_kill(rename_mode):
    for objects in get_distinct_states(
        inject_faults(replace_output, build_objects(OLD), rename_mode, ["kill"])
    ):
        store = ObjectStore({**objects, f"{TARGET}/notes.txt": b"user"}, rename_mode)
        with pytest.raises((Abandoned, SparkfsError)):
            recover_output(store)
        assert store.objects.pop(f"{TARGET}/notes.txt") == b"user"
        assert_recovers(store.objects, rename_mode, [OLD, NEW])


@pytest.mark.parametrize("rename_mode", RENAME_MODES)
def test_recovery_keeps_the_staged_output_if_a_partial_target_was_deleted(rename_mode):
    for objects in get_distinct_states(
        inject_faults(replace_output, build_objects(OLD), rename_mode, ["kill"])
    ):
        store = ObjectStore(objects, rename_mode)
        if store.get_tree(TARGET) not in (OLD, NEW):
            store.delete(TARGET)
            with pytest.raises((Abandoned, SparkfsError)):
                recover_output(store)
            assert_complete_copy_exists(store.objects, [OLD, NEW])
