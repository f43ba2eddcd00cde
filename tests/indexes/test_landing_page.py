"""The landing page, in a real browser."""

import shlex
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.index_servers import served
from tests.support.machine import need
from tests.support.publishing import built, index_at, run_line, version_of
from tests.support.showcase import MARKUP, VENDOR_TORCH, showcase
from wheelfactory.api.installing import pin
from wheelfactory.api.publishing import publish
from wheelfactory.cli import main
from wheelfactory.indexes.static.landing.writer import write_landing

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("landing")]
USUAL = {"package": "attention", "framework": "torch 2.11", "cuda": "13.0", "python": "3.12"}
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    return tmp_path_factory.mktemp("landing")


@pytest.fixture(scope="module")
def wheels(top):
    return showcase(top, nightlies=20)


@pytest.fixture(scope="module")
def site(top, wheels):
    with served(top / "index") as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    need(program, "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture
def page(browser):
    """Whatever a test does, the page must raise no error and load nothing from elsewhere."""
    context = browser.new_context(
        permissions=["clipboard-read", "clipboard-write"],
        http_credentials={"username": "team", "password": "s3cret"},
    )
    context.set_default_timeout(PATIENCE_MS)
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    yield page
    context.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "file:", "data:")) for url in requests)


def visit(page, url, **state):
    page.goto("about:blank")  # Or a new fragment would load nothing.
    page.goto(f"{url}#{urlencode(state)}")
    page.wait_for_selector(".panel")


def first_line(page):
    return page.locator("article .line code").first.text_content()


def test_it_recommends_what_pin_chooses(page, site, wheels):
    setups = [
        ("attention", "3.12", "2.11", "13.0", "x86_64", "90"),
        ("attention", "3.11", "2.11", "13.0", "x86_64", "80"),
        ("attention", "3.12", "2.11", "13.0", "aarch64", "100"),
        ("attention", "3.12", "2.9", "12.8", "x86_64", "90"),
        ("attention", "3.12", VENDOR_TORCH, "13.0", "x86_64", "90"),
        ("conv-kernels", "3.13", "2.9", "12.4", "x86_64", "120"),
        ("conv-kernels", "3.13", "2.9", "12.6", "x86_64", "120"),
        ("scatter", "3.13", "2.12", "13.0", "x86_64", "90"),
    ]
    for name, python, torch, cuda, platform, gpu in setups:
        setup = {"python": python, "cuda": cuda, "platform": platform}
        visit(page, site, package=name, framework=f"torch {torch}", gpu=gpu, **setup)
        pinned = pin(name, to=site, torch=torch, arch=gpu, glibc="2.36", **setup)
        assert shlex.split(first_line(page))[-1] in pinned.text


def test_the_best_wheel_comes_first_and_the_release_is_not_buried(page, site, wheels):
    visit(page, site, **USUAL)
    recommended, release = page.locator("article .line code").all_text_contents()
    assert recommended.endswith(version_of(wheels["fix"]))
    assert release.endswith(version_of(wheels["release"]))  # 2.10.0, and not 2.9.0.
    page.click("#more")
    rows = page.locator("summary").all_inner_texts()
    assert "revision 1" in rows[0] and "reduced" in rows[-3]
    assert "failed smoke-test" in rows[-2] and f"yanked: {MARKUP}" in rows[-1]
    page.select_option("[name=only]", "releases")
    assert page.locator("summary strong").all_inner_texts() == ["2.10.0", "2.10.0", "2.9.0"]


def test_a_vendors_torch_is_not_the_plain_one_and_a_stable_abi_serves_later_ones(
    page, site, wheels
):
    def offered(package, torch):
        visit(page, site, package=package, framework=f"torch {torch}")
        return first_line(page).startswith("pip install")

    assert offered("attention", VENDOR_TORCH) and not offered("attention", "2.10")
    assert offered("scatter", "2.12") and not offered("scatter", "2.9")


def test_the_line_installs_and_the_card_says_why_to_trust_it(page, site, wheels, tmp_path):
    visit(page, site, package="engine", tool="uv")
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert run_line(page.evaluate("navigator.clipboard.readText()"), tmp_path) == {"engine": "0.4"}
    visit(page, site, **USUAL)
    card = page.locator("article").first
    [file] = [f for f in index_at(site).all_files("attention") if f.filename == wheels["fix"].name]
    for fact in ("import", "passed on a GPU", "sm_90", file.signers[0][:19], file.commit[:12]):
        assert fact in card.inner_text()
    links = [link.get_attribute("href") for link in card.locator("a").all()]
    assert len(links) == 4 and all(page.request.get(link).ok for link in links)


def test_a_missing_combination_leads_to_its_build_command(page, site, monkeypatch):
    visit(page, site, package="attention", gpu="90")
    row = page.locator("tr", has_text="torch 2.9, CUDA 12.8")
    assert row.locator("td").all_inner_texts() == ["2.10.0"] * 2 + ["missing"] * 4
    row.locator("a.missing").first.click()
    flags = "--python 3.13 --cuda 12.8 --torch 2.9 --arch 90 --platform x86_64 --publish"
    assert first_line(page) == f"wheelfactory build https://example.invalid/x {flags}"
    monkeypatch.setattr("wheelfactory.cli.commands.build.run", lambda args: 0)
    assert main(shlex.split(first_line(page))[1:]) == 0  # `build` has these flags.
    visit(page, site, package="attention", platform="aarch64", glibc="2.31")
    assert "No wheel fits" in page.inner_text("article")


def test_search_finds_a_package_a_version_and_a_commit(page, site, wheels):
    visit(page, site)
    names = page.locator(".row strong")
    expect(names).to_have_text(["attention", "conv-kernels", "engine", "scatter"])
    commit = version_of(wheels["stable"]).split(".g")[1][:7]
    for words, found in [("Conv_K", "conv-kernels"), ("v2.9", "attention"), (commit, "scatter")]:
        page.fill("#search", words)
        expect(names).to_have_text([found])
    page.fill("#search", "mamba-ssm==2.2")
    expect(page.locator(".line code")).to_have_text(
        "wheelfactory build mamba-ssm --version 2.2 --publish"
    )


def test_filters_keep_focus_and_scroll_and_history_works(page, site):
    visit(page, site, package="attention", colour="red", python="2.7")
    assert "colour=red, python=2.7" in page.inner_text("#notices")
    page.focus("[name=python]")
    page.evaluate("scrollTo(0, 150)")
    page.select_option("[name=python]", "3.13")
    assert page.evaluate("[document.activeElement.name, scrollY]") == ["python", 150]
    page.go_back()
    expect(page.locator("article h3").first).to_have_text("Recommended: 2.11.0.dev0")
    page.go_forward()
    expect(page.locator("article h3")).to_have_text("Recommended: 2.10.0")


def test_text_stays_text_and_fits_a_phone(page, site):
    page.set_viewport_size({"width": 340, "height": 700})
    for name in ("attention", "engine"):
        visit(page, site, package=name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert MARKUP in page.inner_text("article") and not page.locator("img").count()


def test_one_failed_request_spoils_only_its_package(page, site):
    page.route("**/projects/attention.js*", lambda route: route.abort())
    visit(page, site, q="1.5")
    expect(page.locator(".notice.bad")).to_contain_text("attention could not be loaded")
    expect(page.locator(".row strong")).to_have_text(["conv-kernels"])
    page.unroute("**/projects/attention.js*")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".notice.bad")).to_have_count(0)


def test_it_works_from_disk_and_comes_back_when_deleted(page, tmp_path):
    folder = tmp_path / "an index"
    publish(wheel := built(tmp_path), built(tmp_path, "other"), to=folder)
    (folder / "index.html").unlink()
    shutil.rmtree(folder / "landing")
    publish(wheel, to=folder)
    visit(page, (folder / "index.html").as_uri(), package="other", tool="uv")
    assert list(run_line(first_line(page), tmp_path)) == ["other"]


def test_it_says_when_a_login_is_needed(page, site, top):
    visit(page, site)
    assert not page.inner_text("#notices")
    login = {"WHEELFACTORY_SERVE_PASSWORD": "s3cret"}
    with served(top / "index", "--user", "team", env=login) as url:
        visit(page, url, **USUAL)
    assert "needs a login" in page.inner_text("#notices") and "s3cret" not in page.content()


def test_data_that_grew_wheel_by_wheel_equal_those_made_anew(page, top, wheels, tmp_path):
    def order(folder):
        visit(page, (folder / "index.html").as_uri(), package="attention")
        return page.evaluate("projects.get('attention').wheels.map(each => each.filename)")

    folder = shutil.copytree(top / "index", tmp_path / "index")
    for version in ("2.9.5", "3.0", "1.0"):
        publish(built(tmp_path, "attention", version), to=folder)
    grown = order(folder)
    shutil.rmtree(folder / "landing")
    catalog = index_at(folder).catalog
    write_landing(catalog, "attention", catalog.record("attention"))
    assert grown == order(folder) and "-3.0+" in grown[0]
