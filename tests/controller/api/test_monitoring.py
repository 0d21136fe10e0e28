from prometheus_client.parser import text_string_to_metric_families

from stack import reach


def scrape(stack):
    families = text_string_to_metric_families(stack.client.metrics())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_need_a_reviewers_token(idle_stack):
    roles = (None, "generator", "auditor")
    assert [idle_stack.http(r).get("/metrics").status_code for r in roles] == [401, 403, 200]


def test_counts_follow_the_store_across_a_restart(idle_stack):
    idle_stack.add_project()
    idle_stack.client.submit("doubler", reach(8), reach(9), reach(1, patch={"safety.high": 9}))
    idle_stack.restart()
    samples = scrape(idle_stack)
    assert samples["sandgate_queue_depth", "doubler"] == 2
    assert samples["sandgate_candidates", "doubler", "rejected"] == 1
    published = (idle_stack.home / "ledger.jsonl").read_text().count("\n")
    assert samples["sandgate_records_total", "ledger"] == published


def test_what_callers_put_in_a_url_reaches_neither_labels_nor_log(idle_stack, caplog):
    caplog.set_level("INFO", "sandgate.requests")
    http = idle_stack.http("operator")
    for path in ("/candidates/private1?x=private2", "/private3"):
        http.get(path)
    http.get("/health/live")  # answered only after the two before it were counted
    samples = scrape(idle_stack)
    counted = "sandgate_http_request_seconds_count"
    assert samples[counted, "GET", "/candidates/{candidate_id}", "404"] == 1
    lines = [vars(record) for record in caplog.records if record.name == "sandgate.requests"]
    assert [line["caller"] for line in lines] == ["operator", None]
    assert "private" not in str([samples, lines])
