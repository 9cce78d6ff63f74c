from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from scalable_pot._data.tables import read_verdicts
from scalable_pot._errors import InputError

INPUT = "id", "tenure", "Partner", "Churn", "match"
EXPECTED = {"c1": 1, "c2": 0, "c3": -1}


@pytest.fixture
def verdicts(runner, read):
    def verdicts(reviewed, id_name="id", columns=INPUT):
        table = read(pd.DataFrame(0, [0], [*columns, "age"]), columns=["age"])
        table = replace(table, id_name=id_name)
        return dict(zip(*read_verdicts(reviewed, table, runner), strict=True))

    return verdicts


@pytest.mark.parametrize(
    "text",
    [
        "id,outcome\nc1,yes\nc2,no\nc3,\n",
        "c1,yes\nc2,no\nc3,\n",
        "c3,\nc1,1\nc2,-1\n",
        "customer,bought\nc1,TRUE\nc2,FALSE\nc3,\n",
        "id,label\nc1,1\nc2,0\nc3,\n",
        "ID,Churn\nc1,Y\nc2,N\nc3,?\n",
        "\ufeffid;label;score;Gekauft?\r\nc1;1;0,9;ja\r\nc2;1;0,8;nein\r\nc3;1;0,7;\r\n;;;\r\n",
        "id,label,score,Partner,won\nc1,1,.9,No,Yes\nc2,1,.8,Yes,No\nc3,1,.7,Yes,\n",
        "id,label,score,Churn,Churn\nc1,1,.9,No,Yes\nc2,1,.8,Yes,No\nc3,1,.7,Yes,\n",
        "id,label,score,match_input,ok\nc1,1,.9,0,1\nc2,1,.8,1,0\nc3,1,.7,1,\n",
        "id,label,score,\nc1,1,.9,yes\nc2,1,.8,no\nc3,1,.7,\n",
        "won,id,label,score,notes\n1,c1,1,.9,call back\n0,c2,1,.8,no\n,c3,1,.7,left a message\n",
        "id,label,score,called,Outcome\nc1,1,.9,yes,yes\nc2,1,.8,yes,no\nc3,1,.7,no,\n",
    ],
)
def test_files_as_people_save_them(verdicts, saved, log, text):
    assert verdicts(saved(text)) == EXPECTED
    (message,) = log.messages
    assert message.startswith("Taking the outcomes from column")
    assert message.endswith("1 yes and 1 no")


def test_frames(verdicts):
    frame = pd.DataFrame({"id": list(EXPECTED), "won": [1, 0, np.nan]})
    assert verdicts(frame) == verdicts(frame.set_index("id")) == EXPECTED
    assert verdicts(frame.set_axis([0, 1], axis=1)) == EXPECTED
    assert verdicts(frame[["id"]]) == dict.fromkeys(EXPECTED, -1)
    assert verdicts(frame[:0]) == {}


def test_the_later_verdict_stands(verdicts, saved, tmp_path):
    second = saved("id,won\nc1,no\nc2,no\nc1,yes\n", "week10.csv")
    first = saved("id;label;score;x\nc1;1;2;no\nc2;1;1;yes\nc3;1;0;\n", "week9.csv")
    assert verdicts(tmp_path / "week*.csv") == verdicts([first, second]) == EXPECTED
    assert verdicts([second, first]) == {"c1": 0, "c2": 1, "c3": -1}
    assert verdicts([first, second, pd.DataFrame({"id": ["c1"]})]) == EXPECTED


def test_rows_go_by_number_without_an_id_column(verdicts, saved, log):
    assert verdicts(saved("row,label,score,ok\n7,1,.5,y\n"), "row", ()) == {"7": 1}
    assert "go by row number" in log.text
    assert "from column 'ok'" in log.text


def test_export_that_nobody_filled_in_only_leaves_out_its_rows(verdicts, saved, log):
    assert verdicts(saved("id,label,score,Churn\nc1,1,.9,Yes\n")) == {"c1": -1}
    assert "has no outcomes" in log.text
    assert "'Churn' counts as the input's own" in log.text


@pytest.mark.parametrize(
    ("text", "id_name", "message"),
    [
        ("id,label,score,a,b\nc1,1,.9,yes,no\n", "id", "'a' and 'b' could each"),
        ("id,won\nc1,yes\nc2,maybe\n", "id", "column 'won': 'maybe' is not an outcome"),
        ("id,label,score,won\nc1,1,.9,x\n", "id", "'x' is not an outcome"),
        ("id,won\n1.23457E+11,yes\n", "id", "lost their last digits"),
        ("id;won\n1,23457E+11;yes\n", "id", "lost their last digits"),
        ("id,won\nc1,no\n,yes\n", "id", "without an id"),
        ("won\n1\n0\n1\n", "row", "outcomes but no ids"),
        ("row,won\n1,yes\n", "id", "no column 'id'"),
        ("id,won\n1,yes\n", "row", "id_column"),
    ],
)
def test_doubt_is_an_error(verdicts, saved, text, id_name, message):
    with pytest.raises(InputError, match=message):
        verdicts(saved(text), id_name)


def test_a_list_of_ids_is_no_table(verdicts):
    with pytest.raises(InputError, match="table of ids and outcomes"):
        verdicts([1, 2])
