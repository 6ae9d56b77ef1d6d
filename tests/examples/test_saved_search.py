import json
import signal


def deltas(response):
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield {side: [row["id"] for row in rows] for side, rows in json.loads(line[6:]).items()}


def test_events_go_on_after_a_kill_and_ctrl_c_ends_quietly(service):
    service.start()
    search = {"type": "top_k", "k": 1, "min": "price", "where": {"city": "Oslo"}}
    service.client.put("searches/cheap", json=search).raise_for_status()
    with service.client.stream("GET", "searches/cheap/events") as response:
        events = deltas(response)
        service.post(("a", "Oslo", 90, 4), ("b", "Rome", 10, 5))
        assert next(events) == {"removed": [], "added": ["a"]}
        service.post(("c/1", "Oslo", 80, 3))
        assert next(events) == {"removed": ["a"], "added": ["c/1"]}
    assert service.stop(signal.SIGKILL) == ""

    service.start()
    with service.client.stream("GET", "searches/cheap/events") as response:
        events = deltas(response)
        assert next(events) == {"removed": [], "added": ["c/1"]}
        service.client.delete("listings/c/1").raise_for_status()
        assert next(events) == {"removed": ["c/1"], "added": ["a"]}
        assert [(row["id"], row["_rank"]) for row in service.client.get("searches/cheap").json()] == [("a", 1)]
        service.process.send_signal(signal.SIGINT)
        assert list(events) == []
    assert (service.process.communicate(timeout=60)[1], service.process.returncode) == ("", 0)


def test_bad_requests_are_explained(service):
    service.start()
    listing = '[{"id": "a", "title": %s, "city": "", "price": %s, "rating": 1}]'
    for method, path, body, status, message in [
        ("GET", "searches/nothing/events", None, 404, "no query is named 'nothing'"),
        ("DELETE", "searches/nothing", None, 404, "no query is named"),
        ("PUT", "searches/x", '{"type": "skyline", "min": ["prise"]}', 422, "did you mean 'price'"),
        ("PUT", "searches/x", '{"type": "top_k", "k": 1e99, "min": "price"}', 422, "k=1e+99"),
        ("PUT", "searches/x", "{", 422, "JSON"),
        ("POST", "listings", listing % ('""', "NaN"), 422, "0.price"),
        ("POST", "listings", listing % ('"\\ud800"', 1), 422, "0.title"),
        ("POST", "listings", iter([b"[]"]), 413, "at most 4,000,000 bytes"),
    ]:
        response = service.client.request(method, path, content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == status
        assert message in response.json()["detail"]
    assert service.client.get("", headers={"Host": "elsewhere.invalid"}).status_code == 400
