import errno
import itertools
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from scalable_pot import InputError, RunError, solve_pu
from scalable_pot._results.export import check_export
from scalable_pot._results.result import open_rows
from scalable_pot._solvers.labels import Cut
from scalable_pot._stores import output, result_store
from scalable_pot._stores.folder import Folder

IDS = ["007", "=1+1", 'a,"b"', "-5"]


def export_store(url, destination, **options):
    return open_rows(url).export(destination, **options).rows


@pytest.fixture
def store(tmp_path_factory):
    def write(labels=(0, 0, 1, 1), scores=(0.0, 1.0, 2.0, 3.0), block=2, small=None, **more):
        url = str(tmp_path_factory.mktemp("store"))
        result_store.start_store(url)
        for name, values in {"labels": np.int8(labels), "scores": scores, **more}.items():
            values = np.asarray(values)
            result_store.create_array(url, name, values.shape, (block,), values.dtype)[:] = values
        result_store.write_small(url, small or {})
        summary = {"rows": len(labels), "labelled": int(sum(labels)), "id_name": "id"}
        attributes = {
            "format": result_store.FORMAT,
            "format_version": 1,
            "values": {f"summary/{name}": value for name, value in summary.items()},
            "stored_bytes": result_store.measure(url),
            "arrays": list(small or {}),
        }
        output.seal(Folder.at(url), attributes)
        return url

    return write


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_ids_are_exact_except_for_formulas_in_csv(store):
    for name in "l.csv.gz", "l.parquet":
        export_store(store(ids=IDS), name)
    assert list(pd.read_csv("l.csv.gz").id) == ["007", "'=1+1", 'a,"b"', "-5"]
    assert list(pd.read_parquet("l.parquet").id) == IDS


def test_folder_replaces_only_its_own_parts(store):
    Path("_notes").write_text("mine")
    export_store(store(block=1), "./")
    export_store(store(), "./", only_positives=True)
    assert pd.read_parquet(".").to_numpy().tolist() == [[2, 1, 2], [3, 1, 3]]
    assert Path("_notes").read_text() == "mine"
    Path("labels-00009.parquet").write_text("mine")
    with pytest.raises(InputError, match="no earlier export"):
        check_export("./", [])


def test_text_export_is_plain(store):
    export_store(store(), "l.tsv", only_positives=True)
    assert Path("l.tsv").read_text() == "id\tlabel\tscore\n2\t1\t2\n3\t1\t3\n"


@pytest.mark.parametrize("name", ["l.csv", "l.jsonl", "l.parquet"])
def test_failed_export_keeps_the_one_before(store, script, name):
    export_store(store(), name)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    script.clear()
    script.fail(OSError(errno.ENOSPC, "No space left on device"), at="Exporting labels", skip=1)
    with pytest.raises(RunError, match="the disk is full"):
        export_store(store([1] * 20, np.ones(20)), name)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["l[1].csv", "l[1].parquet", "l[1]/"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_name_is_no_pattern(store, tmp_path, name, is_remote):
    folder = Folder.at(f"memory://{tmp_path}" if is_remote else str(tmp_path))
    export_store(store(), f"{folder.url}/{name.replace('[1]', '1')}")
    before = folder.sizes()
    for _ in range(2):
        export_store(store(), f"{folder.url}/{name}")
    assert folder.sizes() == before | {file.replace("l1", "l[1]"): n for file, n in before.items()}


def test_unknown_format_is_refused():
    with pytest.raises(InputError, match=r"name a \.csv"):
        check_export("l.xlsx", [])


@pytest.mark.parametrize("has_earlier_export", [False, True])
def test_a_killed_export_to_a_folder_never_reads_as_part_of_the_table(
    store, monkeypatch, has_earlier_export
):
    def dying(operation):
        def step(*arguments, **keywords):
            if next(steps) >= last:  # nor does any cleaning up happen
                raise KeyboardInterrupt
            return operation(*arguments, **keywords)

        return step

    old, new, seen = store(scores=np.zeros(4)), store(), set()
    for last in itertools.count():
        folder, steps = f"{last}/labels/", itertools.count()
        if has_earlier_export:
            export_store(old, folder)
        with monkeypatch.context() as patch:
            for name in "rename", "replace", "remove", "unlink", "rmdir":
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                export_store(new, folder)
                break
            except KeyboardInterrupt:
                pass
        try:
            seen.add(tuple(pd.read_parquet(folder).score))
        except (OSError, ValueError):
            seen.add("an error")
        export_store(new, folder)
        left = sorted(path.name for path in Path(str(last)).rglob("*"))
        assert left == ["labels", "labels-00000.parquet", "labels-00001.parquet"]
    assert "an error" in seen
    assert seen <= {"an error", (0, 0, 0, 0), (0, 1, 2, 3)}


@pytest.mark.parametrize("destination", ["best.csv", "best.parquet", "best/"])
@pytest.mark.parametrize("top", [1, 30, 1000])
def test_top_rows_come_best_first(store, destination, top):
    random = np.random.default_rng(0)
    scores = random.integers(-3, 3, 60) / 2
    scores[7] = -np.inf
    labels = Cut(score=0, ticket=0.5, seed=0).labels(scores, range(60))
    assert export_store(store(labels, scores, block=3), destination, top=top) == min(top, 60)
    table = (pd.read_csv if destination == "best.csv" else pd.read_parquet)(destination)
    best = sorted(zip(scores, labels, strict=True), reverse=True)[:top]
    assert list(zip(table.score, table.label, strict=True)) == best
    assert table.id.is_unique
    assert table.score.tolist() == scores[table.id].tolist()


def test_ties_among_the_top_follow_neither_position_nor_blocks(store):
    for block in 8, 64:
        export_store(store([1] * 64, np.ones(64), block=block), f"{block}.csv", top=16)
    assert Path("8.csv").read_text() == Path("64.csv").read_text()
    assert 4 <= sum(pd.read_csv("8.csv").id < 32) <= 12


def test_the_top_of_a_run_are_its_labelled_rows_though_all_scores_tie():
    labels = solve_pu(np.ones((50, 1)), [[0]], count=10, seed=5, out="run.zarr").labels
    assert export_store("run.zarr", "l.csv", top=20, only_positives=True, extra=["match"]) == 10
    assert sorted(pd.read_csv("l.csv").row) == np.flatnonzero(np.asarray(labels)).tolist()


def test_top_of_no_positives_is_a_header(store):
    assert export_store(store([0] * 4), "l.csv", top=3, only_positives=True) == 0
    assert Path("l.csv").read_text() == "id,label,score\n"


def test_extra_columns_name_the_match_by_its_id(store):
    more = {"match": np.int32([-1, -1, 1, 0]), "probabilities": np.float32([0, 0.25, 0.5, 1])}
    named = store(**more, small={"positive_ids": np.array(["=x", "y"])})
    export_store(named, "named.csv", top=3, extra=["probability", "match"])
    lines = ["id,label,score,probability,match", "3,1,3,1,'=x", "2,1,2,0.5,y", "1,0,1,0.25,"]
    assert Path("named.csv").read_text().splitlines() == lines
    export_store(store(**more), "numbered.parquet", extra=["match"])
    assert pd.read_parquet("numbered.parquet").match.fillna(9).tolist() == [9, 9, 1, 0]


@pytest.mark.parametrize(("name", "message"), [("probability", "--refine"), ("rank", "one of")])
def test_a_column_that_the_store_lacks_is_refused(store, name, message):
    with pytest.raises(InputError, match=message):
        export_store(store(), "l.csv", extra=[name])
    assert not os.listdir()


def test_workers_write_the_same_table(store, client):
    for destination, top in ("l.parquet", 3), ("parts/", None):
        export_store(store(ids=IDS), destination, top=top, client=client)
    assert list(pd.read_parquet("l.parquet").id) == IDS[:0:-1]
    assert list(pd.read_parquet("parts").id) == IDS


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [
        ("id,label,score,match\n007,1,2.5,a\n8,0,1.5,\n", True),
        ("id,label,score\n007,0,2.5\n8,1,1.5\n", False),
        ("id,label,score\n007,yes,2.5\n8,0,1.5\n", False),
        ("id,label,score,called\n007,1,2.5,\n8,0,1.5,no\n", False),
        ("id,label,score\n007,1,2.5,yes\n8,0,1.5,no\n", False),
        ("id;label;score\n007;1;2,5\n8;0;1,5\n", False),
    ],
)
def test_text_without_a_checksum_is_replaced_if_it_holds_only_a_ranking(
    tmp_path, text, is_replaced
):
    (path := tmp_path / "labels.csv").write_text(text)
    with suppress(InputError):
        solve_pu([[0.1], [5.0]], [[0.0]], count=1).export(path)
    assert (path.read_text() != text) == is_replaced
