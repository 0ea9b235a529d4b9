"""Fields and documents, on a scripted model whose replies carry a probability."""

import json
import math
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

import vlmchat
from tests.batch.conftest import read_csv, replying
from vlmchat.batches.reading import reply_confidence
from vlmchat.core.events import Done, Progress, TokenLogprob


def document(name, shades):
    first, *others = (Image.new("RGB", (100, 140), (shade,) * 3) for shade in shades)
    first.save(name, save_all=True, append_images=others)
    return name


def shades(request):
    return [request.pixels(image.ref.digest).getpixel((9, 9))[0] for image in request.plan.images]


def is_shown(request):
    return [0.1, 0.9] if "Is the tip" in request.plan.prompt.messages[0].text else [0.9, 0.1]


def one_row(batch, target, *fields, **options):
    (row,) = vlmchat.batch("Read this.", target, model=batch.model, fields=fields, **options)
    assert row.error is None
    return row


def test_fields_become_typed_columns(batch):
    values = {"vendor": "Alder & Co.", "date": "03/04/2026.", "total": "1.386,90 €.", "tip": "unanswerable."}
    replying(batch, lambda name, request: (values[name], 0.97))
    batch.backend.scores = lambda request, choices: [0.04, 0.95, 0, 0] if len(choices) > 2 else is_shown(request)
    fields = ("vendor", "date:date", "total:number", "tip:number", "paid:yesno", "size:S|M")
    assert batch.run("photos/1.png", *(f"--field={field}" for field in fields), "-o", "out.csv", "--json") == 0
    (row,) = json.loads(batch.out)["rows"]
    names = [field.partition(":")[0] for field in fields]
    assert list(row)[5:] == [*(name + end for name in names for end in ("", "_confidence")), "check", "notes"]
    assert [row[name] for name in names] == ["Alder & Co", "2026-04-03", 1386.9, None, False, "M"]
    assert (row["total_confidence"], row["check"]) == (0.97, "date")
    assert "2026-04-03 or 2026-03-04" in row["notes"] and "again" not in row["notes"]
    assert json.loads(row["answer"])["total"] == "1.386,90 €"
    assert [read_csv("out.csv")[0][name] for name in names[2:5]] == ["1386.9", "", "no"]


@pytest.mark.parametrize(
    ("first", "second", "value", "doubt"),
    [
        (("407.25", 0.6), ("407.25", 0.99), 407.25, ""),
        (("407.25", 0.6), ("407.25", 0.7), 407.25, "unsure"),
        (("467.25", 0.6), ("407.25", 0.99), 407.25, "“467.25”, and at a higher detail as “407.25”"),
        (("a lot", 0.99), ("407.25", 0.95), 407.25, "higher detail"),
    ],
)
def test_a_doubtful_row_is_read_again_at_a_higher_detail(batch, first, second, value, doubt):
    replying(batch, lambda name, request: first if request.plan.images[0].layout.detail == 1 else second)
    Image.new("RGB", (1600, 1200)).save("large.png")
    batch.backend.slow = True
    model = batch.model = type(batch.model)(batch.backend)
    cell = (row := one_row(batch, "large.png", "total:number")).cells["total"]
    assert (cell.value, bool(cell.doubt)) == (value, bool(doubt)) and doubt in cell.doubt
    assert f"Read again at detail {model.prompter.details[1]}" in row["notes"]
    assert one_row(batch, "large.png", "total:number", detail=1).cells["total"].printed == first[0]


@pytest.mark.parametrize(
    ("reply", "absent", "value", "marked"),
    [
        (("5%", 0.3), 0.9, None, False),
        (("5%", 0.3), 0.65, None, True),
        (("5%", 0.3), 0.2, 5, True),
        (("5%", 0.8), 0.9, 5, True),
        (("5%", 0.99), 0.9, 5, True),
        (("5%", 0.99), 0.2, 5, False),
        (("None", 0.99), 0.2, None, True),
    ],
)
def test_a_field_that_is_not_there_is_empty(batch, reply, absent, value, marked):
    replying(batch, lambda name, request: reply)
    batch.backend.scores = lambda request, choices: [1 - absent, absent]
    row = one_row(batch, "photos/1.png", "discount:number", detail=1)
    assert (row["discount"], bool(row["check"])) == (value, marked)


def test_print_too_small_for_the_chosen_detail_marks_even_a_confident_value(batch):
    page = Image.new("RGB", (1654, 2339), "white")
    ImageDraw.Draw(page).multiline_text((99, 99), "Payment is due within 30 days\n" * 30, "black", font_size=24)
    page.save("page.png")
    replying(batch, lambda name, request: ("1", 0.99))
    row = one_row(batch, "page.png", "total:number", detail=1)
    assert row["check"] == "total" and "too small" in row["notes"]


@pytest.mark.parametrize(
    ("target", "field", "reply", "labelled", "marked"),
    [
        ("page.png", "po_number", "00417", 0.1, True),
        ("page.png", "po_number", "00417", 0.8, False),
        ("page.png", "number", "00417", 0.1, False),
        ("page.png", "vendor_name", "Alder", 0.1, False),
        ("page.png", "po_number=What is the order called?", "00417", 0.1, False),
        ("photos/1.png", "cat_count:integer", "2", 0.1, False),
    ],
)
def test_a_number_under_a_name_that_is_not_printed_is_marked(batch, target, field, reply, labelled, marked):
    page = Image.new("RGB", (448, 448), "white")
    ImageDraw.Draw(page).multiline_text((9, 9), "Invoice number 00417\n" * 6, "black", font_size=36)
    page.save("page.png")
    replying(batch, lambda name, request: (reply, 0.99))
    batch.backend.scores = lambda request, choices: (
        [labelled, 1 - labelled] if "appear" in request.plan.prompt.messages[0].text else [1, 0]
    )
    row = one_row(batch, target, field)
    assert (bool(row["check"]), "no such label" in (row["notes"] or "")) == (marked, marked)


def test_a_model_that_gives_no_confidence_is_not_trusted(batch):
    batch.backend.script, batch.backend.scores = "12", lambda request, choices: is_shown(request)
    row = one_row(batch, "photos/1.png", "total:number")
    assert (row["total"], row["total_confidence"], row["check"]) == (12, None, "total")


@pytest.mark.parametrize(("end", "rival", "expected"), [(b".", b"", 0.9), (b"", b".", 0.5), (b".", b"5", 0.5)])
def test_the_end_of_a_value_counts(end, rival, expected):
    def token(utf8, probability, *top):
        return TokenLogprob(utf8.decode() or "<end>", utf8, math.log(probability), top)

    tokens = [token(b" 40", 0.99), token(end, 0.5, token(end, 0.5), token(rival, 0.4)), *[token(b"", 1)] * bool(end)]
    done = Done("40" + end.decode(), "stop", 0, 0, 0, 0, 0, logprobs=tuple(tokens[:-1]), stop_token=tokens[-1])
    assert reply_confidence(done) == pytest.approx(expected)


def test_a_long_document_is_read_in_parts_and_conflicts_are_marked(batch):
    def reply(name, request):
        seen = shades(request)
        found = {"vendor": 0 in seen and "Alder", "total": 11 in seen and "9.50", "date": f"2026-01-0{1 + (0 in seen)}"}
        return (found[name], 0.99) if found[name] else ("7", 0.1)

    replying(batch, reply)
    pages = document("long.tiff", range(12))
    three = vlmchat.Chat(batch.model).budget("x" * 200, pages, pages="1-3", detail=1)
    batch.backend.context = three.prompt_tokens + three.reply_tokens
    batch.model = type(batch.model)(batch.backend)
    row = one_row(batch, pages, "vendor", "total:number", "date:date", detail=1)
    assert (row["vendor"], row["total"], row["check"]) == ("Alder", 9.5, "date")
    assert "parts" in row["notes"] and "“2026-01-02” and “2026-01-01”" in row["notes"]
    assert {shade for request in batch.backend.requests for shade in shades(request)} == set(range(12))
    (row,) = vlmchat.batch("Sum it up.", pages, model=batch.model, detail=1)
    assert "--per page" in row.error


def test_a_row_for_each_document_or_for_each_page(batch):
    batch.backend.script = lambda request: str([round(shade, -1) for shade in shades(request)])
    Path("docs").mkdir()
    document("docs/a.pdf", (10, 20, 30)), document("docs/b.tiff", (40, 50)), document("docs/c.gif", (60, 70))

    def rows(*words):
        assert batch.run("docs", "--json", *words) == 0
        return [(row.get("page"), row["answer"]) for row in json.loads(batch.out)["rows"]]

    assert rows() == [(None, "[10, 20, 30]"), (None, "[40, 50]"), (None, "[60]")]
    assert rows("--per", "page", "--pages", "2-3", "--frames", 2, "-o", "out.csv") == [
        (page, f"[{shade}]") for page, shade in ((2, 20), (3, 30), (2, 50), (1, 60), (2, 70))
    ]
    assert len(rows("--per", "page", "--frames", 2, "-o", "out.csv")) == 7 and len(batch.backend.requests) == 2


def test_the_model_is_not_loaded_for_files_that_cannot_be_read(batch):
    Path("cut.pdf").write_bytes(b"%PDF-1.7\n")
    for per in ("file", "page"):
        assert batch.run("cut.pdf", "--per", per) == 2
        assert "cut.pdf" in batch.out and batch.model.progress == Progress("idle")


def test_a_schema_gives_data_also_for_rows_of_an_earlier_run(batch):
    batch.backend.script, schema = '{"n": 3}', {"type": "object", "properties": {"n": {"type": "integer"}}}
    for _ in range(2):
        (row,) = vlmchat.batch("Count.", "photos/1.png", model=batch.model, schema=schema, output="out.jsonl")
        assert row.data == {"n": 3}
    assert len(batch.backend.requests) == 1
    Path("schema.json").write_text('{"type": "object"}')
    assert batch.run("photos/1.png", "--schema", "schema.json", "-o", "out.jsonl", prompt="Count.") == 2
    assert "different schema" in batch.err
