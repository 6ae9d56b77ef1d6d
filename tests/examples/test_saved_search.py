import asyncio
import json
import signal
from datetime import UTC, datetime, timedelta

from examples.saved_search.marketplace import open_marketplace
from tests.examples.conftest import listing
from thsub_engine import All, GeoDistance, Range, TopK

CHEAP = TopK(1, min="price", where={GeoDistance(59.91, 10.75): Range(high=5), "tags": All("pool", "wifi")})
TAGS = ["wifi", "pets", "pool"]


def deltas(response):
    for line in response.iter_lines():
        if line.startswith("data: "):
            event = json.loads(line[6:])
            yield [row["id"] for row in event["added"]], event["left"]


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def test_events_go_on_after_a_kill_and_ctrl_c_ends_quietly(service):
    service.start()
    service.client.put("searches/cheap", json=CHEAP.to_dict()).raise_for_status()
    with service.client.stream("GET", "searches/cheap/events") as response:
        events = deltas(response)
        service.post(
            listing("a", 90, 4, tags=TAGS), listing("far", 10, 6, tags=TAGS), listing("dry", 10, tags=["wifi"])
        )
        assert next(events) == (["a"], {})
        service.post(listing("c/1", 80, tags=TAGS), offset=7)
        assert next(events) == (["c/1"], {"a": "outranked"})
    assert service.stop(signal.SIGKILL) == ""

    service.start()
    assert service.client.get("stats").json()["offset"] == 7
    with service.client.stream("GET", "searches/cheap/events") as response:
        events = deltas(response)
        assert next(events) == (["c/1"], {})
        service.client.delete("listings/c/1").raise_for_status()
        assert next(events) == (["a"], {"c/1": "deleted"})
        assert [(row["id"], row["_rank"]) for row in service.client.get("searches/cheap").json()] == [("a", 1)]

        replayed, ending = (
            listing("c/1", 80, tags=TAGS, changed=from_now(-60)),
            listing("a", 9, tags=TAGS, ends=from_now(1)),
        )
        rejected = service.post(replayed, {"title": "no id"}, listing("pole", 1, 9000), ending)
        assert [error["position"] for error in rejected] == [1, 2]
        assert next(left for _, left in events if left) == {"a": "expired"}
        stats = service.client.get("stats").json()
        assert (stats["held"], stats["stale"], stats["rejected"], stats["queries"]) == (2, 1, 2, 3)
        assert "tags" in service.client.get("searches/cheap/plan").json()["plan"]

        service.process.send_signal(signal.SIGINT)
        assert list(events) == []
    assert (service.process.communicate(timeout=60)[1], service.process.returncode) == ("", 0)


def test_a_notification_that_was_not_sent_goes_out_after_a_restart(service):
    async def post_without_sending():
        async with open_marketplace(service.state) as market:
            return await market.post([listing("a", 90)])

    number = asyncio.run(post_without_sending()).number
    service.start()
    search = "everything.skyline"
    assert service.notification(search) == {"number": number, "search": search, "entered": ["a"], "left": {}}
    service.post(listing("b", 80))
    assert service.notification(search)["left"] == {"a": "outranked"}


def test_bad_requests_are_explained(service):
    service.start()
    rows = '[{"id": "a", "title": %s, "city": "", "price": %s, "rating": 1}]'
    for method, path, body, status, message in [
        ("GET", "searches/nothing/events", None, 404, "no query is named 'nothing'"),
        ("DELETE", "searches/nothing", None, 404, "no query is named"),
        ("PUT", "searches/x", '{"type": "skyline", "min": ["prise"]}', 422, "did you mean 'price'"),
        ("PUT", "searches/x", '{"type": "top_k", "k": 1e99, "min": "price"}', 422, "k=1e+99"),
        ("GET", "searches/nothing/plan", None, 404, "no query is named"),
        ("PUT", "searches/x", "{", 422, "JSON"),
        ("POST", "listings", rows % ('""', "NaN"), 422, "0.price"),
        ("POST", "listings", rows % ('"\\ud800"', 1), 422, "0.title"),
        ("POST", "listings", iter([b"[]"]), 413, "at most 4,000,000 bytes"),
    ]:
        response = service.client.request(method, path, content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == status
        assert message in response.json()["detail"]
    assert service.client.get("", headers={"Host": "elsewhere.invalid"}).status_code == 400
