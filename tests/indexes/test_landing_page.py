"""The landing page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.index_servers import served
from tests.support.machine import need
from tests.support.publishing import built, index_at, run_line, version_of
from wheelfactory.cache import Cache
from wheelfactory.indexes.install_lines import lines_for_published
from wheelfactory.indexes.publish import publish

pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="document.title=1"></script>'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    top = tmp_path_factory.mktemp("landing")
    linux = "manylinux_2_28_x86_64"
    wheels = [
        built(top, "attention", archs=("80", "90a"), gpu_passed=True),
        built(top, "attention", cuda="12.8", torch="2.9.1", archs=("86+PTX",)),
        built(top, "conv-kernels", archs=("100",), tag=f"cp311-cp311-{linux}"),
        built(top, "conv-kernels", archs=("100",), tag=f"cp312-cp312-{linux}"),
        built(top, "engine", template="", options={"mode": MARKUP * 4}, tag=f"cp312-abi3-{linux}"),
    ]
    index = index_at(top / "index")
    results = publish(wheels, index, Cache(top / "cache"))
    index.yank([results[1].file], MARKUP)
    with served(top / "index") as url:
        yield url, wheels


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    need(program, "chromium")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture
def page(browser, site):
    """Whatever a test does, the page must raise no error and load nothing from elsewhere."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(120_000)
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(site[0])
    page.wait_for_selector("article")
    yield page
    context.close()
    assert not errors and all(url.startswith(site[0]) for url in requests)


def test_each_filter_narrows_the_list(page):
    def shown(name, value):
        page.select_option(f"[name={name}]", value)
        titles = page.locator("h2").all_inner_texts()
        page.select_option(f"[name={name}]", "")
        return [title.split()[0] for title in titles]

    assert page.inner_text("#status") == "5 of 5 wheels"
    assert shown("cuda", "12.8") == shown("framework", "torch 2.9") == ["attention"]
    assert shown("python", "3.11") == ["attention", "attention", "conv-kernels"]
    assert shown("gpu", "80") == shown("gpu", "120") == ["attention"]  # Machine code; PTX.
    assert shown("gpu", "103") == ["attention", "conv-kernels"]
    assert shown("gpu", "75") == []
    page.get_by_label("Package").fill("Conv_K")
    page.reload()  # The address keeps the filters.
    page.wait_for_selector("article")
    assert page.inner_text("#status") == "2 of 5 wheels"


def test_a_card_has_the_facts_and_a_line_that_works(page, site, tmp_path):
    url, wheels = site
    index = index_at(url)
    card = page.locator("article", has_text="passed on a GPU")
    [file] = index.files("attention", "cu130-torch2.11")
    for fact in (file.commit[:7], "2026-01-14", "import", f"{file.size / 1000:.1f} kB", "sm_90a"):
        assert fact in card.inner_text()
    page.select_option("[name=tool]", "uv")
    card.get_by_role("button", name="Copy").click()
    card.get_by_role("button", name="Copied").wait_for()
    line = page.evaluate("navigator.clipboard.readText()")
    assert run_line(line, tmp_path) == {"attention": version_of(wheels[0])}
    [by_hash] = lines_for_published(index, index.all_files("engine"))
    assert (
        page.locator("article", has_text="engine").locator(".line code").text_content()
        == by_hash.uv
    )
    for link in page.locator("article a").all():
        assert page.request.get(link.get_attribute("href")).ok


def test_text_stays_text_and_fits_a_phone(page):
    assert f"yanked: {MARKUP}" in page.inner_text("#builds")
    assert page.title() == "Wheel index" and not page.locator("img").count()
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
