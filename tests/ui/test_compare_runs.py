"""The Compare many tab's batches, without a browser."""

from tests.ui.browsing import plain
from tests.ui.serving import App, wait_until


def run_batch(client):
    colours = ("red", "blue")
    targets = [client.post("images", content=plain(c)["buffer"], params={"name": c}).json()["image"] for c in colours]
    client.post(
        "compare/start", json={"form": {"text": "What?", "targets": targets}, "settings": {}}
    ).raise_for_status()
    wait_until(lambda: not client.get("compare/progress").json()["running"])
    return targets


def test_rows_outlive_the_app_even_with_a_cut_last_line(tmp_path):
    app = App(tmp_path)
    with app.client() as client:
        run_batch(client)
    app.close()
    (journal,) = (tmp_path / "batches").iterdir()
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3])[:-9])
    app = App(tmp_path)
    with app.client() as client:
        assert [row["file"] for row in client.get("compare/progress").json()["rows"]] == ["red"]
        run_batch(client)
        assert len(client.get("compare/rows.jsonl").text.splitlines()) == 2
        assert len(app.backend.requests) == 1
        client.post("compare/forget")
    app.close()
    assert not journal.exists()


def test_a_visitor_has_only_their_own_batch_and_none_of_it_is_written_down(tmp_path):
    app = App(tmp_path, shared=True)
    with app.client() as mine, app.client() as theirs:
        targets = run_batch(mine)
        assert theirs.get("compare/progress").json() == {"id": None}
        assert theirs.get("compare/rows.csv").status_code == 404
        theirs.post("compare/start", json={"form": {"text": "What?", "targets": targets}, "settings": {}})
        wait_until(lambda: not theirs.get("compare/progress").json()["running"])
        assert [row["answer"] for row in theirs.get("compare/progress").json()["rows"]] == [None, None]
        assert [row["answer"] for row in mine.get("compare/progress").json()["rows"]] == ["A reply."] * 2
    app.close()
    assert not (tmp_path / "batches").exists()
