"""The page's server logic that needs no server."""

import re
import threading
from pathlib import Path

import pytest

from tests.ui.serving import PATIENCE, stand_in, wait_until
from vlmchat.errors import InputError
from vlmchat.prompt import MENTION, user_turn
from vlmchat.settings import Settings
from vlmchat.store import Store
from vlmchat.types import ImageRef, Progress, Prompt
from vlmchat.ui import boxes
from vlmchat.ui.models import Models
from vlmchat.ui.routes.assets import STATIC, scripts
from vlmchat.ui.routes.files import parse_pages

BOX = "<ref>it</ref><box>[[0, 0, 500, 500]]</box>"
QUOTED = r'"((?:[^"\\]|\\.)*)"'


@pytest.mark.parametrize(
    ("count", "question", "reply", "expected"),
    [
        (1, "Where?", BOX, [(1, True)]),
        (2, "Where?", BOX, [(None, False)]),
        (2, "Where in @2?", BOX, [(2, False)]),
        (2, "Where in @1 or @2?", BOX, [(None, False)]),
        (2, "Where?", f"Image-2:\n{BOX}", [(2, False)]),
        (2, "Where?", f"{BOX} is in image 2. Picture 1 has {BOX}.", [(2, True), (1, True)]),
        (2, "Where?", f"图2中有{BOX}。第1张图片中有{BOX}", [(2, True), (1, True)]),
        (2, "Where in @1?", f"Image 1 and image 2 differ at {BOX}", [(None, False)]),
        (2, "Where?", f"Nothing is in image 1. But there is {BOX}.", [(1, False)]),
        (2, "Where?", f"Image 9 has {BOX}", [(None, False)]),
    ],
)
def test_which_image_a_box_belongs_to(count, question, reply, expected):
    model = stand_in()
    turn = user_turn((), question, [ImageRef(str(n), "a", 448, 448) for n in range(count)])
    shown = boxes.view(boxes.record(model.prompter, model.budget(Prompt((turn,))), reply))["boxes"]
    assert [(box["image"], box["certain"]) for box in shown] == expected


@pytest.mark.parametrize("text", ["3, 1-2", " 3  1 – 2,", "３，１－２、3", "3;1~2"])
def test_pages_as_people_write_them(text):
    assert parse_pages(text) == [3, 1, 2]


@pytest.mark.parametrize("text", ["two", "3-1", "1-", "1-999999"])
def test_pages_that_make_no_sense(text):
    with pytest.raises(InputError, match="pages"):
        parse_pages(text)


def test_every_interface_text_has_chinese_with_the_same_blanks():
    source = "\n".join(path.read_text(encoding="utf-8") for path in scripts())
    chinese = dict(re.findall(rf"{QUOTED}:\s+{QUOTED}", source))
    english = set(re.findall(rf"\bt\(\s*{QUOTED}", source))
    assert len(english) > 150 and english - chinese.keys() == set()
    for text in english:
        assert set(re.findall(r"\{\w+\}", text)) == set(re.findall(r"\{\w+\}", chinese[text])), text


def test_no_chinese_is_left_for_text_that_is_gone():
    table = (STATIC / "chinese.js").read_text(encoding="utf-8")
    others = [path for path in scripts() if path.name != "chinese.js"] + list(Path(STATIC.parents[1]).rglob("*.py"))
    source = "\n".join(path.read_text(encoding="utf-8") for path in others)
    assert [text for text, _ in re.findall(rf"{QUOTED}:\s+{QUOTED}", table) if f'"{text}"' not in source] == []


def test_the_browser_and_the_server_agree_on_what_a_mention_is():
    in_browser = re.compile(re.search(r"MENTION = /(.*)/g;", (STATIC / "mentions.js").read_text(encoding="utf-8"))[1])
    text = r"@1, a@2.org \@3 ＠４ 看@5和@6。@7.5 @8x @@9 (@10) @12345"
    on_server = [match[2] for match in MENTION.finditer(text) if not match[1]]
    assert in_browser.findall(text) == on_server == ["1", "４", "5", "6", "10"]


def named(settings):
    model = stand_in()
    model.name = settings.model or "default"
    return model


def test_switching_ends_a_download_that_is_under_way():
    ended = threading.Event()

    def download(report):
        try:
            wait_until(lambda: report(Progress("downloading")))
        finally:
            ended.set()

    def open_model(settings):
        model = named(settings)
        if settings.model == "huge":
            model.backend.load = download
        return model

    failures = []
    models = Models(Settings("huge"), open_model=open_model, check=None, on_failure=failures.append)
    models.start()
    wait_until(lambda: models.status()["stage"] == "downloading")
    models.switch("small")
    assert ended.wait(PATIENCE / 2)
    wait_until(lambda: models.status()["stage"] == "ready")
    assert models.current().name == "small" and failures == []


def test_the_model_chosen_on_the_page_is_used_at_the_next_start_that_names_none(tmp_path):
    def started(name=None):
        models = Models(Settings(name), open_model=named, check=None, store=store)
        models.start(wait=True)
        return models

    with Store(tmp_path) as store:
        assert started("named").current().name == "named"
        assert started().current().name == "default"
        started().switch("chosen")
        wait_until(lambda: started().current().name == "chosen")
        assert "chosen on the page" in started().status()["reason"]
        assert started("named").current().name == "named"
