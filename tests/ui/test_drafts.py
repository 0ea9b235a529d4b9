"""What a draft's mentions mean as images come and go, and moving between chats, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.ui.browsing import ask, attach, button, plain, reload, seen_colours, until

pytestmark = pytest.mark.browser
GREEN, BLUE, WHITE = (0, 128, 0), (0, 0, 255), (255, 255, 255)


def test_a_mention_of_a_removed_image_waits_for_its_replacement(app, page):
    attach(page, plain("red"), plain("green"), plain("blue"))
    page.locator("#message").fill("Is @1 like @2?")
    button(page, "Remove image 1").click()
    until(page, lambda: app.store.drafts.get("local", None).get("gaps") == [1])
    reload(page)
    expect(page.locator(".notes")).to_contain_text("There is no image 1")
    expect(page.locator("#message")).to_have_value("Is @1 like @2?")
    expect(page.locator("#send")).to_be_disabled()
    attach(page, plain("white"))
    expect(page.locator(".card .name")).to_have_text(["white.png", "green.png", "blue.png"])
    ask(page)
    assert seen_colours(app.backend) == {1: WHITE, 2: GREEN, 3: BLUE}


def test_a_mention_of_a_removed_image_stays_open_when_the_history_gains_an_image(page):
    ask(page, "Hello")
    attach(page, plain("red"), plain("green"))
    page.locator("#message").fill("Is @1 like @2?")
    button(page, "Remove image 1").click()
    button(page.locator(".message.user"), "Edit").click()
    attach(page, plain("blue"))
    ask(page)
    expect(page.locator("#message")).to_have_value("Is @2 like @3?")
    expect(page.locator(".notes")).to_contain_text("There is no image 2")


def test_all_images_are_set_or_removed_at_once(page):
    attach(page, plain("red"), plain("green"), plain("blue"))
    expect(page.locator(".card").first.get_by_text("Detail", exact=True)).to_be_visible()
    button(page, "Detail 6 for all").click()
    expect(page.locator(".card [aria-pressed=true]")).to_have_text(["6", "6", "6"])
    page.locator("#message").fill("看＠1和＠２?")
    expect(page.locator(".text-box mark")).to_have_text(["＠1", "＠２"])
    button(page, "Remove all").click()
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator("#message")).to_have_value("看＠1和＠２?")


def test_back_and_forward_move_between_chats(page):
    question = page.locator(".message.user")
    ask(page, "First")
    button(page, "New chat").click()
    expect(question).to_have_count(0)
    ask(page, "Second")
    page.go_back()
    expect(question).to_contain_text("First")
    page.go_forward()
    expect(question).to_contain_text("Second")


def test_a_failed_import_is_forgotten_after_one_that_works(page, client):
    page.watch.expected = "400"
    ask(page, "Hello")
    archive = {"name": "chats.zip", "mimeType": "application/zip", "buffer": client.get("export").content}
    page.locator("#import-file").set_input_files(archive | {"buffer": b"not an archive"})
    expect(page.locator(".toast.error")).to_be_visible()
    page.locator("#import-file").set_input_files(archive)
    expect(page.locator(".toast", has_text="Imported")).to_be_visible()
    assert page.locator(".toast.error").count() == 0
