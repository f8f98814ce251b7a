from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from podconform.common.mutations import Answer, Line, Mutation, Mutations
from podconform.reporting.checklist import announce
from podconform.reporting.files import render_html
from podconform.reporting.github import render_markdown
from support.reports import check, report, report_saying, run

MARKUP = [
    '"><script>alert(1)</script><img src="https://outside.example/x">',
    "</title></style></pre>' onmouseover='x {{ 7 * 7 }}",
    "` | [link](https://outside.example) \\| **bold** ``",
    "x\n```\n# heading\n````\n<b>bold</b>",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]

    def structure(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.elements if tag != "span"]


def summary_as_html(shown):
    return MarkdownIt("commonmark").enable("table").render(render_markdown(shown))


@pytest.mark.parametrize("render", [render_html, summary_as_html])
@pytest.mark.parametrize("markup", MARKUP)
def test_markup_stays_text(render, markup):
    page = Page(render(report_saying(markup)))

    assert page.structure() == Page(render(report_saying("plain"))).structure()
    assert markup in page.text


def test_html_asks_for_nothing_outside():
    html = render_html(report_saying("https://outside.example"))
    page = Page(html)

    assert any(policy.startswith("default-src 'none';") for policy in page.values("content"))
    assert page.values("src") == []
    assert all(link.startswith(("#", "data:")) for link in page.values("href"))
    assert "url(" not in html and "@import" not in html and "<script" not in html


def test_html_explains_a_failure_and_links_to_it():
    failed = check("a/lost", "failed", message="- image\n+ emptyDir", again="run -k lost", evidence={"log": "a line"})
    passed = check("a/kept", requirement="It MUST keep.", warnings=["slow"], notes=["99% of fields"])
    page = Page(render_html(report(run(passed, failed, simulated=["LINSTOR"], tools={"helm": "3.19.0"}), run(check()))))

    for text in ("Not conformant", "run -k lost", "a line", "It MUST keep.", "slow", "99%", "LINSTOR", "3.19.0"):
        assert text in page.text
    assert {"removed", "added", "state failed", "state passed"} <= set(page.values("class"))
    assert {link[1:] for link in page.values("href") if link.startswith("#")} == set(page.values("id"))


@pytest.mark.parametrize("render", [render_html, summary_as_html])
def test_a_report_with_no_run_says_so(render):
    assert "nothing ran" in Page(render(report())).text


def test_every_headline_counts_what_warned_or_did_not_run(capsys):
    shown = report(run(check("a/1"), check("a/2", warnings=["slow"]), check("b/1", "not-run", "needs-kubelet")))

    assert "<h1>Passed in part (1 warned, 1 not run)</h1>" in render_html(shown)
    assert '<header class="incomplete">' in render_html(shown)
    assert '<header class="conformant">' in render_html(report(run(check())))
    assert '"state warned">1/2<' in render_html(shown)
    assert render_markdown(shown).startswith("## `example`: conformant (1 warned, 1 not run)\n")
    assert announce(shown, None) == 0
    assert capsys.readouterr().out.endswith("Verdict: passed (1 warned, 1 not run).\n")
    assert (announce(shown, None, strict=True), announce(report(run(check())), None, strict=True)) == (1, 0)


def test_the_page_shows_like_changes_once_and_counts_what_it_leaves_out():
    values = ["same"] * 9 + [f"value {number}" for number in range(60)]
    lines = [Line("spec.containers[app].image", "old", value) for value in values]
    pods = [Mutation(f"pod {n}", "", "", "", Answer.ADMITTED, [line]) for n, line in enumerate(lines)]

    text = Page(render_html(report(run(check(), mutations=Mutations("", pods=pods, pods_left_out=100))))).text

    assert text.count("+ image same") == 1
    assert "pod 0, pod 1 and 7 more" in text and "- image old" in text and "left out here: 111." in text


def test_summary_fits_in_a_github_job_summary():
    failures = [check(f"a/{n}", "failed", message="x" * 20_000, warnings=["y" * 20_000]) for n in range(100)]

    summary = render_markdown(report(run(*failures)))

    assert len(summary.encode()) < 2**20
    assert "60 more in `report.html`" in summary
