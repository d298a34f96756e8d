import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.generate.problems import load_problems, tables
from kernelgrove.schemas import InputError, Problem
from standins import problem_code

CODE = problem_code(1) + '# "größe"; a,\tb\n'


def as_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("suffix", "delimiter", "encoding"),
    [("csv", ",", "utf-8"), ("CSV", ",", "utf-8-sig"), ("csv", ";", "cp1252"), ("tsv", "\t", "utf-16")],
)
def test_problems_come_from_csv_as_spreadsheets_save_it(tmp_path, suffix, delimiter, encoding):
    long = CODE + "# a field beyond the csv module's limit\n" * 4000
    rows = [["Code", " level", "name"], [CODE, 2, "7_one"], ["", "", ""], [long, "", ""]]
    (path := tmp_path / f"problems.{suffix}").write_bytes(as_csv(rows, delimiter).encode(encoding))
    found = {(each.code, each.level, each.name) for each in load_problems([str(path)])}
    assert found == {(CODE, 2, "7_one"), (long, None, f"relu_{Problem.from_code(long).id[:6]}")}


def test_a_bad_csv_row_is_named(tmp_path):
    (path := tmp_path / "rows.csv").write_text('a,b\n1,f(x, y)\n2,\n3,"never closed\n')
    rows = tables.read_rows(path)
    assert "more cells" in next(rows).error and next(rows).fields == {"a": "2", "b": None}
    with pytest.raises(InputError, match="not CSV after row 3"):
        next(rows)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), st.sampled_from(["utf-8", "utf-16"]))
def test_any_comment_is_read_as_it_was_saved(tmp_path_factory, comment, encoding):
    (path := tmp_path_factory.getbasetemp() / "any.py").write_text(text := f"x = 1  # {comment}", encoding)
    assert tables.read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_table_larger_than_the_sample_is_streamed(tmp_path, monkeypatch, encoding):
    line = json.dumps({"code": CODE}, ensure_ascii=False) + "\n"
    (path := tmp_path / "rows.jsonl").write_text(line * 9, encoding)
    for size in range(4 * len(line) - 30, 4 * len(line)):
        monkeypatch.setattr(tables, "_SAMPLE_BYTES", size)
        assert [row.fields for row in tables.read_rows(path)] == [{"code": CODE}] * 9
