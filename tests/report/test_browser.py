import pandas as pd
import pytest

from provgraph import View, Views, read_labels
from provgraph.report import write_report
from provgraph.tables import read_table
from tests.explain.scene import Scene, id_of, ranking_of, reasons_of, run_of, with_bystanders

HOSTILE = (
    "</script></title></svg><img src=absent.png onerror=window.ran=1>"
    "<script>window.ran=1</script>\"'><!-- {{7*7}} &amp;"
)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Ranks 1 to 3 are nodes 1 to 3; every text of node 3 is hostile."""
    scene = Scene()
    server = scene.node("process", "server", pid=5)
    shell = scene.spawn(server, "shell -i", pid=100)
    tool = scene.spawn(shell, "archive /Secret/Plans", pid=20)
    hostile = scene.spawn(shell, HOSTILE, user=HOSTILE, host=HOSTILE, pid=3000)
    write = scene.do(hostile, "WRITE", scene.node("file", f"{HOSTILE}\u202e"), source=HOSTILE)
    graph = with_bystanders(scene, 70)
    graph.ledger.inputs[0].name = HOSTILE
    graph.ledger.inputs[0].problems.append(HOSTILE)
    reasons = reasons_of((tool, 1, "a rare child"), (hostile, write, HOSTILE))
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, graph, ranking_of(graph, [shell, tool, hostile]), reasons, run_of(graph))
    return path


def ranks(page):
    return [int(text) for text in page.locator("#rows .rank").all_inner_texts()]


def download(page, path):
    with page.expect_download() as started:
        page.click("#download")
    assert started.value.suggested_filename == "verdicts.csv"
    started.value.save_as(path)
    return path


def test_search_and_sort(visit, report):
    page = visit(report)
    assert ranks(page) == list(range(1, 51))
    page.click("#more")
    assert ranks(page) == list(range(1, 75))

    for words, found in {"plans ARCH": [2], "rare child": [2], "absent words": []}.items():
        page.fill("#search", words)
        assert ranks(page) == found
    page.fill("#search", f"{{{id_of(3).upper()}}}")
    assert ranks(page) == [3]

    page.fill("#search", "")
    page.click("#headings >> text=PID")
    page.click("#headings >> text=PID")
    assert page.locator("#rows .pid").all_inner_texts()[:4] == ["3000", "100", "20", "5"]
    page.click("#headings >> text=Name")
    assert page.locator("#rows .name").all_inner_texts()[1:3] == ["archive", "idle"]


def test_verdicts_survive_a_reload_and_download_as_labels(visit, report, tmp_path):
    page = visit(report)
    assert page.is_disabled("#download")
    page.click("#incident-1 .verdict .attack")
    page.click("#rows tr:nth-child(2) .benign")
    page.click("#rows tr:nth-child(3) .attack")
    page.reload()

    saved = download(page, tmp_path / "verdicts.csv")

    assert saved.read_text() == f"id,label\n{id_of(1)},attack\n{id_of(2)},benign\n"
    assert read_labels(saved).verdicts == {id_of(1): "attack", id_of(2): "benign"}
    assert page.get_attribute("#rows tr:nth-child(2) .benign", "aria-pressed") == "true"


def test_a_node_of_the_graph_opens_its_evidence_and_marks_its_steps(visit, report):
    page = visit(report)

    page.click(f'.node[data-id="{id_of(2)}"]')

    text = page.inner_text("#evidence")
    for part in ("archive /Secret/Plans", "shell (100) ← server (5)", "a rare child"):
        assert part in text
    assert "2020-09-13 12:26:42.000 · scene.log, record 2" in text
    assert page.locator(".timeline .chosen").count() == 1
    page.click("#evidence >> text=server (5)")
    assert page.inner_text("#evidence h2") == "server (5)"


def test_hostile_text_stays_text_and_nothing_is_requested(visit, report):
    page = visit(report)
    page.click("#rows tr:nth-child(3) .rank")

    assert page.text_content("#rows tr:nth-child(3) .command") == HOSTILE
    assert page.text_content("#evidence dd code") == HOSTILE
    assert f"wrote {HOSTILE}\\u202e" in page.text_content(".timeline")
    assert f"Damage: {HOSTILE}" in page.text_content("#ledger")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("window.ran") is None
    assert (page.requests_made, page.complaints) == ([report.as_uri()], [])


def test_the_policy_stops_a_script_that_got_in(visit, report, tmp_path):
    tampered = tmp_path / "tampered.html"
    page_text = report.read_text("utf-8").replace("<main>", "<script>window.ran=1</script><main>")
    tampered.write_text(page_text, "utf-8")

    page = visit(tampered)

    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.complaints[0]
    assert ranks(page)


def test_views_show_attributes_and_odd_ids_download_safely(visit, tmp_path):
    ids = ["=1+1", 'a,"b"', "c"]
    views = Views({"PE": View([[1, 1], [1, 0], [1, 0]], ids=ids, columns=["read", HOSTILE])})
    ranking = pd.DataFrame({"rank": [1, 2, 3], "id": ids, "score": [-1.0, -2, -2], "name": ""})
    run = {"inputs": [], "views": {"PE": [3, 2]}}
    assert write_report(tmp_path / "report.html", views, ranking, None, run) == []
    page = visit(tmp_path / "report.html")

    page.click("#rows tr:nth-child(2) .benign")
    page.click("#rows tr:nth-child(1) .rank")
    page.click("#evidence .attack")
    saved = download(page, tmp_path / "verdicts.csv")

    assert page.text_content("#evidence li") == f"PE:{HOSTILE}in 1 of 3 processes"
    assert "\n'=1+1,attack" in saved.read_text()
    assert read_table(saved).to_numpy().tolist() == [['a,"b"', "benign"], ["=1+1", "attack"]]
    assert page.complaints == []
