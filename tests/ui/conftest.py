import pytest
from playwright.sync_api import sync_playwright

from tests.ui.browsing import DESKTOP, start_chromium, visit
from tests.ui.serving import App


@pytest.fixture(scope="package")
def desktop_app(tmp_path_factory):
    app = App(tmp_path_factory.mktemp("data"))
    yield app
    app.close()


@pytest.fixture
def app(desktop_app):
    """A running server with no chats and a fresh scripted model."""
    desktop_app.reset()
    return desktop_app


@pytest.fixture
def client(app):
    with app.client() as client:
        yield client


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        chromium = start_chromium(playwright)
        yield chromium
        chromium.close()


@pytest.fixture(scope="package")
def desktop_browser(browser):
    """One for all tests, so that Gradio's scripts are cached."""
    return browser.new_context(**DESKTOP, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def open_page(browser, desktop_browser):
    """Opens an address, in a browser of its own if given options. Console errors and outside requests fail the test."""
    pages = []

    def opened(url, **options):
        pages.append(visit(browser.new_context(**DESKTOP | options) if options else desktop_browser, url))
        return pages[-1]

    yield opened
    for page in pages:
        if not page.is_closed():
            page.goto("about:blank")  # lets it save its draft now, and not during the next test
        (page if page.context is desktop_browser else page.context).close()
    for page in pages:
        page.watch.check()


@pytest.fixture
def page(app, open_page):
    return open_page(app.url)
