import http.client
import json
import signal
import socket
import time
from urllib.parse import urlsplit

import pytest

import rewardsmith
from rewardsmith.runs.folder import RunFolder

VIDEO = "/video?id=r1c1&name=best.mp4"


def ask(server, route, body=None, token=None, **headers):
    link = urlsplit(server.link)
    query = link.query if token is None else f"token={token}" if token else ""
    connection = http.client.HTTPConnection(link.netloc, timeout=30)
    method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
    headers["Content-Type"] = "application/json"
    connection.request(method, f"{route}{'&' if '?' in route else '?'}{query}", sent, headers)
    answer = connection.getresponse()
    answer.body = answer.read()
    connection.close()
    return answer


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def part(server, name):
    return json.loads(ask(server, "/state").body)["parts"][name]


def test_every_route_needs_the_token_and_our_own_host_and_origin(run, serve):
    server = serve(run)
    routes = {"/": None, "/state": None, VIDEO: None, "/pane": {"id": "r1c1"}, "/remarks": {"text": "Slower."}}
    routes |= {"/prefer": {"better": "r1c1", "worse": "r1c2"}, "/next-round": {}, "/docs": None}
    wrongs = [{"token": token} for token in ("", "wrong", "%C3%A9")]
    wrongs += [{"Host": host} for host in ("example.test", "127.0.0.1.example.test")]
    wrongs += [{"Origin": origin} for origin in ("http://example.test", "http://127.0.0.1:1", "null")]
    assert {ask(server, route, body, **wrong).status for route, body in routes.items() for wrong in wrongs} == {403}
    shown = rewardsmith.show(run)
    assert (shown.remarks, shown.preferences, shown.rounds) == ([], [], 1)

    policy = ask(server, "/", Origin=f"http://{urlsplit(server.link).netloc}").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert ask(server, VIDEO).body == (run / "clips/r1c1/best.mp4").read_bytes()
    for others in ("id=r1c1&name=result.json", "id=r1c1&name=../../run.json", "id=..&name=run.json"):
        assert ask(server, f"/video?{others}").status == 404
    refused = ask(server, "/prefer", {"better": "r1c1", "worse": "r9c9"})
    assert refused.status == 400 and b"r9c9" in refused.body


def test_a_candidate_with_no_clips_is_filmed_while_the_page_goes_on_answering(run, serve):
    (run / "clips/r1c2/result.json").unlink()
    server = serve(run)

    def pane():
        return json.loads(ask(server, "/pane", {"id": "r1c2"}).body)

    assert pane()["pending"] and "r1c2" in part(server, "standings")
    eventually(lambda: not pane()["pending"])
    assert "<video" in pane()["html"]


def test_with_a_manual_model_it_says_what_it_waits_for_and_resumes_the_same_round(run, serve):
    rewardsmith.resume(run, model="manual")
    server = serve(run)
    with RunFolder(run).locked():
        assert b"already going" in ask(server, "/next-round", {}).body
    assert ask(server, "/next-round", {}).status == 200
    eventually(lambda: "It is waiting for you" in part(server, "progress"))
    assert "r2c1-a0.reply.md" in part(server, "progress") and "Round 2 of 2" in part(server, "log")
    assert "Resume round 2" in part(server, "controls")


def test_stop_interrupts_a_round_and_confirm_finishes_it_without_adding_one(run, serve):
    server = serve(run)
    ask(server, "/next-round", {})
    eventually(lambda: RunFolder(run).state.status == "running")
    assert ask(server, "/stop", {}).status == 200 and RunFolder(run).state.status == "interrupted"
    assert ask(server, "/confirm", {}).status == 200
    eventually(lambda: "It finished after round 2" in part(server, "progress"))
    shown = rewardsmith.show(run)
    assert shown.rounds_done == 2 and shown.best.confirmed


def test_ending_the_server_ends_the_round_that_it_started(run, serve):
    server = serve(run)
    ask(server, "/next-round", {})
    eventually(lambda: RunFolder(run).state.status == "running")
    server.send_signal(signal.SIGINT)
    assert server.wait(30) == 0
    assert not RunFolder(run).is_held() and RunFolder(run).state.status == "interrupted"


def test_a_port_in_use_is_one_message(run):
    pytest.importorskip("fastapi")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(rewardsmith.InputError, match="another --port"):
        rewardsmith.review(run, port=taken.getsockname()[1])


def test_without_the_extra_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr("rewardsmith.api.video.find_spec", lambda name: None)
    with pytest.raises(rewardsmith.InputError, match="pip install fastapi uvicorn"):
        rewardsmith.review(run)
