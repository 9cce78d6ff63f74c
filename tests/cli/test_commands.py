import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist

from scalable_pot import Exact, open_result, solve_pu

TRUTH = [1] * 60 + [0] * 140
IDS = [f"{number:03}" for number in range(20, 220)]
LABEL = "label all.npy known.npy --prior 0.3 --out run.zarr"
LABEL_TABLES = "label all.csv known.csv --id-column id --prior 0.3 --out run.zarr"


def read_csv(path):
    return pd.read_csv(path, dtype={"id": str})


def labels_in(store):
    return zarr.open_array(f"{store}/labels")[:].tolist()


def test_tables_are_labelled_and_exported_with_their_ids(summary, small_blocks):
    printed = summary(f"{LABEL_TABLES} --export labels.csv")
    assert (printed["rows"], printed["positives"], printed["labelled"]) == (200, 20, 60)
    assert printed["gap"] <= 1e-6
    exported = read_csv("labels.csv")
    assert list(exported) == ["id", "label", "score"]
    assert (exported.id.tolist(), exported.label.tolist()) == (IDS, TRUTH)


def test_one_table_exports_positions_in_the_whole_table(summary):
    summary("label marked.parquet --label-column known --exclude id,c --prior 0.3 --out run.zarr")
    assert summary("export run.zarr found.parquet --only-positives")["rows"] == 60
    assert pd.read_parquet("found.parquet").row.tolist() == list(range(20, 80))


def test_settings_reach_the_solver(summary):
    settings = {"noise": 0.1, "metric": "cityblock", "scale": "standard", "seed": 3}
    flags = " ".join(f"--{name} {value}" for name, value in settings.items())
    printed = summary(f"{LABEL} {flags} --option tol=1e-7 --option max-passes=50")
    method = Exact(tol=1e-7, max_passes=50)
    # The library takes the store for its own only if every setting is the same.
    same = solve_pu("all.npy", "known.npy", 0.3, method=method, out="run.zarr", **settings)
    assert printed["cost"] == same.cost


@pytest.mark.parametrize(
    "flags",
    [
        "--method minibatch --option epochs=1",
        "--method sliced",
        "--method tree-sliced",
        "--method gromov",
        "--refine",
        "--prior auto",
    ],
)
def test_the_other_ways_to_solve(summary, flags):
    printed = summary(f"{LABEL} {flags}")
    assert printed["prior"] == pytest.approx(0.3, abs=0.05)
    assert sum(labels_in("run.zarr")) == printed["labelled"] == round(printed["prior"] * 200)


def test_a_refined_run_leads_with_quality_and_exports_its_best_rows(command, summary):
    line = f"{LABEL_TABLES} --refine"
    printed = summary(f"{line} --export best.csv --top 50 --with probability,match")
    assert next(iter(printed)) == "quality"
    assert printed["quality"]["precision"] > 0.9
    assert "typical of all positives" in printed["verdict"]
    assert command(line).stdout.startswith("Estimated quality: precision")
    best = read_csv("best.csv")
    assert (len(best), best.score.is_monotonic_decreasing) == (50, True)
    assert set(best.id) <= set(IDS[:60])
    assert best.probability.min() > 0.5
    summary("predict run.zarr all.csv --out new.zarr --export new.csv --with probability")
    expected = open_result("run.zarr").predict_proba("all.csv")
    np.testing.assert_allclose(read_csv("new.csv").probability, expected, rtol=1e-6)


@pytest.mark.parametrize("inputs", ["all.npy known.npy", "--costs costs.npy"])
def test_a_count_takes_the_place_of_a_prior(summary, inputs):
    np.save("costs.npy", cdist(np.load("all.npy"), np.load("known.npy")))
    printed = summary(f"label {inputs} --count 60 --out run.zarr")
    assert (printed["prior"], printed["quality"], labels_in("run.zarr")) == (None, None, TRUTH)
    assert "--refine" in printed["verdict"]


def test_an_estimated_prior_is_presented_as_an_upper_bound(command):
    printed = " ".join(command(f"{LABEL} --prior auto").stdout.split())
    assert "The prior is at most" in printed
    assert "prior, at most" in printed


def test_predict_keeps_an_id_column_called_row(summary):
    read_csv("all.csv").rename(columns={"id": "row"}).to_csv("all.csv", index=False)
    summary("label all.csv known.csv --id-column row --prior 0.3 --out run.zarr")
    summary("predict run.zarr all.csv --out new.zarr --export new.csv")
    assert pd.read_csv("new.csv", dtype=str).row.tolist() == IDS


def test_predict_keeps_a_feature_called_row(summary):
    pd.read_parquet("marked.parquet").rename(columns={"a": "Row"}).to_parquet("marked.parquet")
    summary("label marked.parquet --label-column known --exclude id --prior 0.3 --out run.zarr")
    summary("predict run.zarr marked.parquet --out new.zarr --export new.csv")
    assert read_csv("new.csv").row.tolist() == list(range(220))


def test_a_rerun_does_nothing_but_export(command, files):
    command(LABEL_TABLES)
    written = (files / "run.zarr/zarr.json").stat().st_mtime_ns
    outcome = command(f"{LABEL_TABLES} --export labels.csv")
    assert "already complete" in outcome.stderr
    assert "labelled positive  60" in outcome.stdout
    assert (files / "run.zarr/zarr.json").stat().st_mtime_ns == written
    assert read_csv("labels.csv").label.tolist() == TRUTH


def test_other_ids_or_settings_need_overwrite(command, summary):
    command(LABEL_TABLES)
    assert "noise was 0.0 and is now 0.1" in command(f"{LABEL_TABLES} --noise 0.1").stderr
    read_csv("all.csv").assign(id=IDS[::-1]).to_csv("all.csv", index=False)
    assert command(LABEL_TABLES).exit_code == 2
    summary(f"{LABEL_TABLES} --overwrite --export labels.csv")
    assert read_csv("labels.csv").id.tolist() == IDS[::-1]


def test_costs_are_stored_and_solved_from(summary):
    summary("costs all.npy known.npy --metric chebyshev --dtype float64 --out costs.zarr")
    expected = cdist(np.load("all.npy"), np.load("known.npy"), "chebyshev")
    np.testing.assert_allclose(zarr.open_array("costs.zarr")[:], expected)
    summary("label --costs costs.zarr --prior 0.3 --out run.zarr")
    assert labels_in("run.zarr") == TRUTH


def test_new_rows_are_predicted_by_column_name_and_exported(summary, small_blocks):
    summary(LABEL_TABLES)
    new = read_csv("all.csv")[["b", "id", "c", "a"]][50:]
    new.to_parquet("new.parquet")
    printed = summary("predict run.zarr new.parquet --out new.zarr --export new.csv")
    expected = open_result("run.zarr").predict(new.drop(columns="id")).tolist()
    assert (printed["rows"], printed["labelled"]) == (150, sum(expected))
    assert sum(expected) in (9, 10)  # the row at the cut may fall on either side
    exported = read_csv("new.csv")
    assert (exported.id.tolist(), exported.label.tolist()) == (IDS[50:], expected)


def test_predict_and_export_run_on_a_scheduler_named_in_a_file(summary, client, small_blocks):
    client.write_scheduler_file("scheduler.json")
    summary(LABEL)
    summary("predict run.zarr all.npy --out new.zarr --scheduler-file scheduler.json")
    summary(f"export new.zarr parts/ --scheduler {client.scheduler.address}")
    expected = open_result("run.zarr").predict(np.load("all.npy"))
    assert pd.read_parquet("parts").label.tolist() == expected.tolist()


def test_a_report_is_written(summary, files):
    summary(LABEL)
    summary("report run.zarr --out page.html")
    assert "<html" in (files / "page.html").read_text()
    summary("predict run.zarr all.npy --out new.zarr")
    summary("report new.zarr --out page.html --rows")


def test_a_filled_in_export_is_next_weeks_verdicts(summary):
    line = "label all.csv known.csv --id-column id --count 20 --prior 0.3 --refine"
    summary(f"{line} --out one.zarr --export one.csv --top 20")
    week = read_csv("one.csv").assign(bought=["Yes"] * 15 + ["no"] * 3 + [None] * 2)
    week.to_csv("one.csv", index=False, sep=";", encoding="utf-8-sig")
    printed = summary(f"{line} --out two.zarr --reviewed one.csv --export two.csv")
    counts = [printed["reviewed"][name] for name in ("confirmed", "rejected", "skipped", "unknown")]
    assert (counts, printed["rows"]) == ([15, 3, 2, 0], 180)
    assert printed["reviewed"]["precision"] == 15 / 18
    assert set(read_csv("two.csv").id) == set(IDS) - set(week.id)


def test_predict_leaves_out_known_and_reviewed_rows(summary):
    summary("label marked.parquet --label-column known --id-column id --prior 0.3 --out run.zarr")
    pd.DataFrame({"id": IDS[:5], "outcome": "no"}).to_csv("seen.csv", index=False)
    line = "predict run.zarr marked.parquet --out new.zarr --overwrite --export new.csv"
    summary(f"{line} --reviewed seen.csv")
    assert read_csv("new.csv").id.tolist() == IDS[5:]
    assert [summary(f"{line} --{flag}-known")["rows"] for flag in ("skip", "keep")] == [200, 220]


def test_predict_names_a_column_in_another_unit(command, summary, caplog):
    summary(LABEL_TABLES)
    assert summary("predict run.zarr all.csv --out same.zarr")["drift"] == []
    open_result("run.zarr").predict("all.csv")
    assert "differ" not in caplog.text
    table = read_csv("all.csv")
    table.assign(b=table.b * 100).to_csv("cents.csv", index=False)
    outcome = command("predict run.zarr cents.csv --out new.zarr")
    assert "against 30%. 'b'" in outcome.stderr
    caplog.clear()
    open_result("run.zarr").predict("cents.csv")
    assert "against 30%. 'b'" in caplog.text


def test_a_cover_reports_its_coverage(summary):
    printed = summary("label all.npy known.npy --count 20 --cover --out run.zarr")
    assert printed["coverage"] > 0.9
    assert printed["gap"] <= 1e-6
    assert printed["quality"]["lift"] > 2


def test_the_quality_that_is_printed_is_that_of_the_exported_list(summary):
    whole = summary(f"{LABEL_TABLES} --refine --export all_rows.csv")
    best = summary(f"{LABEL_TABLES} --refine --export best.csv --top 10")
    assert (whole["quality"]["share"], best["quality"]["share"]) == (0.3, 0.05)
    assert "10 exported rows" in best["verdict"]
    assert summary("export run.zarr best.csv --top 10")["quality"] == best["quality"]
    longer = summary("export run.zarr best.csv --top 120")["quality"]
    assert longer["precision"] == pytest.approx(0.5, abs=0.05)


def test_predict_never_takes_row_numbers_for_ids(command, summary):
    summary("label marked.parquet --label-column known --exclude id --prior 0.3 --out run.zarr")
    line = "predict run.zarr marked.parquet --id-column id --out new.zarr"
    assert "needs ids" in command(f"{line} --skip-known").stderr
    assert summary(line)["rows"] == 220


def test_a_prediction_spares_the_runs_input_and_exports_its_own(command, summary):
    summary(LABEL_TABLES)
    read_csv("all.csv").to_csv("new.csv", index=False)
    summary("predict run.zarr new.csv --out new.zarr")
    assert "the input" in command("export new.zarr all.csv --overwrite").stderr
    read_csv("all.csv").assign(note="x").to_csv("noted.csv", index=False)
    summary("predict run.zarr noted.csv --out new.zarr --export notes.csv --with note")
    assert set(read_csv("notes.csv").note) == {"x"}


def test_no_quality_is_claimed_for_the_best_of_each_group(summary):
    printed = summary(f"{LABEL_TABLES} --refine --export best.csv --top 1 --per id")
    assert printed["quality"] is None
    assert "not estimated" in printed["verdict"]
