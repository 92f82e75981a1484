import base64
import io
import json
import shutil

import pytest
from PIL import Image

from rewardsmith.analyzer.vision_judge import read_ranking
from rewardsmith.api.video import clips, judge
from rewardsmith.errors import InputError, Paused
from rewardsmith.runs.steering import read_steering, record_remark, record_withdrawal


@pytest.fixture(scope="module")
def _filmed(_drawn_search, tmp_path_factory):
    run = shutil.copytree(_drawn_search, tmp_path_factory.mktemp("filmed") / "run")
    clips(run)
    return run


@pytest.fixture
def run(_filmed, tmp_path):
    return shutil.copytree(_filmed, tmp_path / "run")


def pictures(seen):
    parts = [part for part in seen.body["messages"][0]["content"] if part["type"] != "text"]
    texts = [p["source"]["data"] if "source" in p else p["image_url"]["url"].partition("base64,")[2] for p in parts]
    return [Image.open(io.BytesIO(base64.b64decode(text)), formats=["JPEG"]) for text in texts]


@pytest.mark.parametrize("model", ["openai/stand-in", "anthropic/stand-in", "ollama/stand-in"])
def test_a_blind_ranking_becomes_a_models_preference_once(run, server, model):
    record_remark(run, "Go {% gently %}.")
    record_withdrawal(run, record_remark(run, "Never mind this."))
    server.respond = lambda seen: seen.answer("B is further.\n\n**Ranking:** B > A")
    verdict = judge(run, model=model)
    assert judge(run, "r1c2", "r1c1", model=model) == verdict
    [seen] = server.seen
    texts = [part["text"] for part in seen.prompt if part["type"] == "text"]
    assert texts[:2] == ["Policy A", "Policy B"] and len(pictures(seen)) == 2
    assert "Move {{ right }}." in texts[2] and "Go {% gently %}." in texts[2]
    assert not any(word in texts[2] for word in ("Never mind", "r1c", "score"))
    steering = read_steering(run)
    assert [(c.better, c.worse, c.by) for c in steering.preferences] == [(*map(verdict.labels.get, "BA"), "model")]


def test_each_label_shows_its_own_candidate(run, server):
    for id, shade in (("r1c1", 0), ("r1c2", 200)):
        Image.new("RGB", (300, 100), (shade,) * 3).save(run / "clips" / id / "typical.jpg")

    def prefer_the_brighter(seen):
        a, b = (picture.getpixel((150, 90)) for picture in pictures(seen))
        return seen.answer("Ranking: A > B" if a > b else "Ranking: B > A")

    server.respond = prefer_the_brighter
    assert judge(run, model="openai/stand-in").ranking == [["r1c2"], ["r1c1"]]


def test_a_reply_with_no_ranking_is_asked_again_within_a_limit(run, server):
    server.respond = lambda seen: seen.answer("Ranking: A = B" if len(seen.body["messages"]) > 1 else "Both move.")
    assert len(judge(run, model="openai/second-try").ranking) == 1
    server.respond = lambda seen: seen.answer("Ranking: A > B", end="length")
    with pytest.raises(InputError, match="no ranking"):
        judge(run, model="openai/cut-off")
    assert len(server.seen) == 2 + 1
    server.respond = lambda seen: seen.answer("Both move.")
    with pytest.raises(InputError, match="no ranking"):
        judge(run, model="openai/never-ranks")
    assert len(server.seen) == 2 + 1 + 3 and not read_steering(run).preferences


def test_images_count_against_the_budget(run, server):
    prices = {"llm.input_price": 1.0, "llm.output_price": 0.001}
    # The text alone could cost a tenth of a cent.
    with pytest.raises(Paused, match="max-usd"):
        judge(run, model="openai/stand-in", max_usd=0.01, **prices)
    assert not server.seen


def test_manual_lists_the_images_and_takes_the_reply_from_a_file(run):
    with pytest.raises(Paused, match=r"attach: .*image-2\.jpg"):
        judge(run, model="manual")
    [prompt] = run.glob("calls/judge-*.prompt.md")
    images = sorted(run.glob("calls/judge-*.jpg"))
    assert len(images) == 2 and all(image.name in prompt.read_text() for image in images)
    prompt.with_name(prompt.name.replace("prompt", "reply")).write_text("Ranking:\n1. Policy A\n2. Policy B\n")
    verdict = judge(run, model="manual")
    [stored] = run.glob("judgements/*.json")
    assert json.loads(stored.read_text())["ranking"] == [[verdict.labels["A"]], [verdict.labels["B"]]]


def test_one_candidate_is_too_few(run):
    with pytest.raises(InputError, match="2 to 12"):
        judge(run, "r1c1", model="manual")


@pytest.mark.parametrize(
    ("reply", "order"),
    [
        ("Ranking: B > C > A", "B C A"),
        ("Ranking: A > B > C\nOn second thought:\n**Final ranking:** `C` > **A** = B.", "C AB"),
        ("Ranking (best first): Policy C (steady) > Policy A > Policy B", "C A B"),
        ("1. A falls\n2. B hops\n3. C runs\n\n## Ranking\n1. **Policy C**: runs\n2. B, a hop\n3. A", "C B A"),
        ('{"ranking": ["B", "A", "C"]}', "B A C"),
        ("I would say C -> B -> A", "C B A"),
        ("Ranking: C > A, B", "C AB"),
        ("I cannot see the images of A, B, C.", None),
        ("Ranking: impossible, as A, B, C are missing.", None),
        ("1. A falls\n2. B hops\n3. C runs", None),
        ("Ranking: A > B", None),
        ("Ranking: A > B > B > C", None),
        ("Ranking: A < B < C", None),
    ],
)
def test_rankings_are_read_tolerantly_but_never_guessed(reply, order):
    assert read_ranking(reply, "ABC") == (order and [list(tier) for tier in order.split()])
