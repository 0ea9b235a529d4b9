import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.batch.conftest import paint, read_csv, target_colour
from vlmchat.batches.formats import Csv, Layout, encode
from vlmchat.batches.output import open_output
from vlmchat.batches.question import Question
from vlmchat.batches.recipe import Recipe
from vlmchat.batches.rows import Row
from vlmchat.core.events import Progress

AWKWARD = [
    '=HYPERLINK("x")',
    "+1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    " =1",
    "＝1",
    "'=1",
    "'quoted'",
    'a,"b";=1\r\n龘\u2028',
    "",
]
STUCK_AT_THE_FOURTH = """
import os, sys, threading
from tests.batch.conftest import target_colour
from tests.fixtures.formats import tiny_prompter
from tests.fixtures.scripted import scripted_model
from vlmchat.cli import batch, main

def script(request):
    shade = target_colour(request)[0]
    if shade == 4:
        print("stuck", flush=True)
        threading.Event().wait()
    return f"shade {shade}"

os.chdir(sys.argv[1])
batch.open_model = lambda args: scripted_model(tiny_prompter(), script)
main(["batch", "Which shade?", "photos", "-o", "out.csv"])
"""


def test_no_cell_is_a_formula_and_reading_gives_the_text_back():
    rows = [Row(text or "a", text, 0.5, "stop") for text in AWKWARD]
    text = encode(rows, ".csv", Layout((), rows)).decode("utf-8-sig")
    cells = [cell for record in csv.reader(io.StringIO(text, newline="")) for cell in record]
    assert not any(cell.lstrip(" ").startswith(tuple("=+-@\t＝")) for cell in cells)
    assert [(record["file"], record["answer"]) for record in Csv().read(text)] == [
        (row.file, row.answer) for row in rows
    ]


def test_the_csv_opens_in_excel(batch):
    batch.backend.script = "=1+1, 是"
    assert batch.run(paint(Path("@a.png")), "-o", "new/out.csv") == 0
    assert (
        Path("new/out.csv")
        .read_bytes()
        .startswith(b"\xef\xbb\xbffile,answer,probability,finish_reason,error,notes\r\n")
    )
    assert [(row["file"], row["answer"]) for row in read_csv("new/out.csv")] == [("'@a.png", "'=1+1, 是")]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_file_cut_at_any_byte_is_finished_to_the_same_bytes(batch, name):
    batch.backend.script = lambda request: f'={target_colour(request)[0]} "龘",\nsecond line'
    output, targets = Path(name), ["photos/1.png", "photos/2.png"]
    assert batch.run(*targets, "-o", name) == 0
    whole, asked = output.read_bytes(), []
    for size in range(0, len(whole) + 1, 1 if name.endswith("csv") else 7):
        output.write_bytes(whole[:size])
        assert batch.run(*targets, "-o", name) == 0
        assert output.read_bytes() == whole
        asked.append(len(batch.backend.requests))
    assert asked == sorted(asked, reverse=True)
    assert {1, 2} <= set(asked)


def test_a_killed_run_is_finished_by_the_same_command(batch):
    command = [sys.executable, "-c", STUCK_AT_THE_FOURTH, Path.cwd()]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as process:
        stuck = process.stdout.readline()
        process.kill()
    assert stuck and 0 < (kept := len(read_csv("out.csv"))) < 6
    assert batch.run("photos", "-o", "out.csv") == 0
    assert f"{kept} of 6 rows are already" in batch.err and len(batch.backend.requests) == 6 - kept
    assert [row["answer"] for row in read_csv("out.csv")] == [f"shade {shade}" for shade in range(1, 7)]


def test_rows_are_on_disk_as_they_finish(batch):
    def answer(_):
        on_disk.append(len(read_csv("out.csv")) if on_disk else 0)  # the file appears with the first row
        return str(len(on_disk))

    on_disk, batch.backend.script = [], answer
    batch.run("photos", "-o", "out.csv")
    assert on_disk[-1] >= 4


def test_a_second_run_does_only_new_changed_and_failed_images(batch):
    Path("photos/2.png").write_bytes(b"damaged")
    batch.run("photos", "-o", "out.jsonl")
    for name, shade in ((2, 20), (3, 30), (10, 100)):
        paint(Path(f"photos/{name}.png"), (shade, 0, 0), (99, 99))
    assert batch.run("photos", "-o", "out.jsonl") == 0
    assert sorted(target_colour(request)[0] for request in batch.backend.requests) == [20, 30, 100]
    answers = [json.loads(line)["answer"] for line in Path("out.jsonl").read_text().splitlines()]
    assert answers == [f"shade {shade}" for shade in (1, 20, 30, 4, 5, 6, 100)]
    assert batch.run("photos/1.png", "-o", "out.jsonl") == 0
    assert (batch.backend.requests, len(Path("out.jsonl").read_text().splitlines())) == ([], 7)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("prompt", []),
        ("model", []),
        ("model", ["--quantize", "nf4"]),
        ("system prompt", ["--system", "Be brief."]),
        ("references", ["--reference", "photos/1.png"]),
        ("detail", ["--detail", "4"]),
        ("choices", ["--choices", "a,b"]),
        ("sampling", ["--max-tokens", "9"]),
        ("set of fields", ["--field", "size:S|L"]),
        ("choice of pages", ["--per", "page"]),
    ],
)
def test_a_changed_question_never_mixes_into_the_old_file(batch, change, words):
    batch.run("photos/1.png", "-o", "out.csv")
    before = Path("out.csv").read_bytes()
    batch.backend.scores = lambda request, choices: [0.5, 0.1]
    batch.model.name = "another" if (change, words) == ("model", []) else batch.model.name
    prompt = "Something else?" if change == "prompt" else "Which shade?"
    assert batch.run("photos/2.png", "-o", "out.csv", *words, prompt=prompt) == 2
    assert f"different {change}" in batch.err
    assert Path("out.csv").read_bytes() == before
    assert batch.run("photos/2.png", "-o", "out.csv", "--overwrite", *words, prompt=prompt) == 0
    assert [Path(row["file"]).name for row in read_csv("out.csv")] == ["2.png"]


def test_someone_elses_file_and_an_edited_one_are_left_alone(batch):
    Path("mine.csv").write_text("my,own\n")
    batch.run("photos/1.png", "-o", "out.csv")
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"\r\n", b",mine\r\n"))
    for path in (Path("mine.csv"), Path("out.csv")):
        before = path.read_bytes()
        assert batch.run("photos", "-o", path) == 2
        assert "--overwrite" in batch.err
        assert path.read_bytes() == before


def test_an_answer_changed_by_hand_is_kept_and_noted_but_not_scored_as_the_models(batch):
    Path("list.csv").write_text("file,label\nphotos/1.png,Yes\nphotos/2.png,No\n")
    batch.backend.scores = lambda request, choices: [0.9, 0.1]
    command = "list.csv", "--choices", "Yes,No", "--truth", "label", "-o", "out.csv"
    batch.run(*command)
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b'2.png","Yes"', b'2.png","No"'))
    for _ in range(2):
        assert batch.run(*command) == 0 and "1 of 2 right" in batch.err
        cells = [(row["answer"], row["probability"], row["notes"]) for row in read_csv("out.csv")]
        assert cells == [("Yes", "0.9", ""), ("No", "", "answer: corrected by hand.")]


def test_an_output_keeps_its_permissions_and_a_read_only_one_is_refused(batch, monkeypatch):
    batch.run("photos/1.png", "-o", "out.csv")
    Path("out.csv").chmod(0o600)
    batch.run("photos/2.png", "-o", "out.csv")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr("os.access", lambda path, mode: Path(path).name != "out.csv")  # root may write anything
    assert batch.run("photos", "-o", "out.csv") == 2 and "read-only" in batch.err
    assert len(read_csv("out.csv")) == 2


def test_a_finished_batch_that_is_run_again_repeats_its_warnings(batch):
    batch.backend.script = "Yes"
    for _ in range(2):
        assert batch.run("photos", "-o", "out.csv") == 0
        assert "6 of 6 rows got the same answer" in batch.err and "whatever it is shown" in batch.err


def test_a_forgotten_question_does_not_swallow_the_first_image(batch):
    assert batch.run("photos/2.png", "--field", "total", prompt="photos/1.png") == 2
    assert "where the question belongs" in batch.err and not batch.backend.requests


def test_two_runs_cannot_share_a_file(batch):
    with open_output(Path("out.csv"), Recipe(batch.model, Question("")), [], overwrite=False):
        assert batch.run("photos", "-o", "out.csv") == 2
    assert "Another batch" in batch.err


def test_an_output_that_cannot_be_written_is_known_before_any_work(batch):
    assert batch.run("photos", "-o", "photos/1.png/out.csv") == 1
    assert "cannot be written" in batch.err
    assert not batch.backend.requests


@pytest.mark.parametrize("late", ["refusal", "failure"])
def test_a_run_that_gives_no_row_leaves_the_files_as_they_were(batch, monkeypatch, late):
    def load(_):
        if late == "failure":
            raise MemoryError
        batch.backend.unsupported = {"choices": "A server says so only once it is asked."}

    batch.run("photos", "-o", "out.csv")
    before = {path.name: path.read_bytes() for path in Path().glob("*.*")}
    monkeypatch.setattr(batch.backend, "load", load)
    for name in ("out.csv", "new.csv"):
        batch.model.progress, batch.backend.unsupported = Progress("idle"), {}
        assert batch.run("photos", "-o", name, "--overwrite", "--choices", "a,b") != 0
    assert {path.name: path.read_bytes() for path in Path().glob("*.*")} == before


def test_only_what_the_user_changed_is_named(batch):
    batch.run("photos/1.png", "-o", "out.csv")
    batch.run("photos", "-o", "out.csv", "--reference", "photos/2.png", "--choices", "a,b", prompt="Other?")
    assert "a different prompt, references and choices." in batch.err
