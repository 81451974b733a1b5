"""The picture of a workflow, and its timeline."""

import re
from itertools import combinations

from playwright.sync_api import expect

from tests.browser.conftest import APP, address, answer, begin


def test_a_nested_graph_marks_each_node_as_the_run_goes(visit, server, gate):
    console = visit(server.url, agent="order")

    def marked(*labels):
        for label in labels:
            expect(console.node(label)).to_be_visible()

    inner = console.node("checks")
    expect(inner.locator(".node")).to_have_count(4)
    expect(inner.get_by_label("stock to merge: join")).to_be_attached()
    expect(console.node("receive to checks")).to_be_attached()

    console.say(gate.name)
    marked("receive: finished", "checks: running", "stock: running", "credit: waiting", "merge")
    gate.touch()
    marked("stock: finished", "checks: waiting", "order: waiting", "ship")

    console.button("Yes").click()
    console.shows("The courier is away.")
    marked("credit: finished", "checks: finished", "ship: failed", "order: failed")

    gate.with_name(f"{gate.name}-courier").touch()
    console.button("Resume").click()
    console.shows("Shipped.")
    marked("ship: finished", "order: finished")
    attempts = console.workflow.locator(".timeline li", has_text="call_courier")
    expect(attempts).to_have_text([re.compile("failed after"), re.compile("finished after")])

    console.button("Show in workflow").first.click()
    marked("credit: waiting", "ship")


def test_a_function_is_drawn_as_the_tree_of_its_calls_with_a_timeline(visit, server):
    console = visit(server.url, agent="refund")
    console.say("C03")
    labels = ["refund: waiting", "look_up: finished"]
    labels += [f"ask approve → {role}: waiting" for role in ("manager", "finance")]
    for label in labels:
        expect(console.node(label)).to_be_visible()
    top, step = (console.node(label).bounding_box() for label in labels[:2])
    assert step["x"] > top["x"] and step["y"] > top["y"]

    rows = console.workflow.locator(".timeline li")
    expect(rows).to_have_text([re.compile(r"look_up.*\d m?s$"), *[re.compile("waiting$")] * 2])


def test_a_failed_step_opens_its_error_arguments_and_attempts_by_keyboard(visit, server, gate):
    gate.touch()
    failed = answer(server, begin(server, "shipping", gate.name), "true")
    console = visit(address(server, failed))
    console.node("call_courier: failed").press("Enter")
    dialog = console.page.get_by_role("dialog")
    for words in ("PublicError: The courier is away.", "Attempts 2", f"Arguments {gate.name}"):
        expect(dialog).to_contain_text(words, use_inner_text=True)
    dialog.get_by_text("Traceback", exact=True).click()
    expect(dialog.locator("pre")).to_contain_text("in call_courier")


def test_one_failed_item_of_a_long_map_is_red_and_has_its_row(visit, server):
    console = visit(address(server, begin(server, "batch", "Go")))
    expect(console.workflow.get_by_label(re.compile("^each .*, 1 failed: failed$"))).to_be_visible()
    console.shows("The workflow failed. ZeroDivisionError: division by zero")
    console.workflow.locator('.timeline li[data-state="failed"] button').click()
    expect(console.page.get_by_role("dialog")).to_contain_text("ZeroDivisionError")


def test_a_caller_who_may_not_trace_is_not_shown_the_cause_of_a_failure(visit, keyed_server):
    console = visit(keyed_server.url, key="customer-key", agent="batch")
    console.say("Go")
    console.shows("The server's log has the cause")
    expect(console.page.locator("main")).not_to_contain_text("ZeroDivisionError")


def test_a_manager_is_marked_and_speaks_under_its_name(visit, server):
    console = visit(server.url, agent="research")
    console.say("Why?")
    console.button("Approve").click()
    expect(console.turns.locator(".message .speaker")).to_have_text("manager")
    expect(console.node("manager: finished")).to_be_visible()


def test_a_long_wait_has_a_longer_bar_than_a_short_step_of_another_turn(visit, server, gate):
    gate.touch()
    gate.with_name(f"{gate.name}-courier").touch()
    console = visit(server.url, agent="shipping")
    console.say(gate.name)
    console.button("Approve").click()
    console.shows("Shipped.")
    expect(console.node("shipping: finished")).to_be_visible()
    wait, _, step = console.workflow.locator(".bar").evaluate_all(
        "all => all.map(b => b.offsetWidth)"
    )
    assert wait > step


def test_hosted_graphs_are_drawn_and_marked(visit, serve):
    server = serve(APP.with_name("hosted.py"))
    for agent in ("agent_framework", "langgraph"):
        console = visit(server.url, agent=agent)
        expect(console.node("draft to polish")).to_be_attached()
        console.say("Go")
        console.shows("Polished.")
        for label in ("draft: finished", "polish: finished"):
            expect(console.node(label)).to_be_visible()
        expect(console.workflow.locator(".timeline button")).to_contain_text(["draft", "polish"])

    expect(console.node("langgraph: waiting")).to_be_visible()
    console.forms.get_by_label("Answer").fill('"Ann"')
    console.button("Send answer").click()
    console.shows("Reviewed by Ann.")
    expect(console.node("langgraph: finished")).to_be_visible()


def test_a_caller_who_may_not_trace_is_told_so_and_asks_for_no_trace(visit, keyed_server):
    console, asked = visit(keyed_server.url, key="customer-key", agent="delivery"), []
    console.page.on("request", lambda request: asked.append(request.url))
    console.say("Hello")
    console.shows("Which delivery date")
    console.page.reload()
    console.shows("Which delivery date")
    expect(console.workflow).to_contain_text("Your key may not see inside a run")
    expect(console.node("calendar")).to_be_visible()
    assert asked and not [url for url in asked if url.endswith("/trace")]


ARRANGE_AT_RANDOM = """async () => {
  const { arrange } = await import("./console/layout.js");
  let seed = 1;
  const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
  return Array.from({ length: 200 }, () => {
    const boxes = Array.from({ length: 1 + below(9) }, (_, n) => (
      { name: `${n}`, width: 40 + below(200), height: 32 + below(3) * 50 }
    ));
    const any = () => `${below(boxes.length)}`;
    const edges = Array.from({ length: below(14) }, () => (
      { source: any(), target: any(), labelWidth: below(2) * 40 }
    ));
    return { size: arrange(boxes, edges), boxes, edges };
  });
}"""


def within(box, x, y, slack):
    return (
        box["x"] - slack <= x <= box["x"] + box["width"] + slack
        and box["y"] - slack <= y <= box["y"] + box["height"] + slack
    )


def test_any_graph_is_laid_out_with_no_overlap_and_each_edge_at_its_nodes(visit, server):
    for graph in visit(server.url).page.evaluate(ARRANGE_AT_RANDOM):
        boxes, whole = graph["boxes"], {"x": 0, "y": 0, **graph["size"]}
        for a, b in combinations(boxes, 2):
            assert any(
                first[start] + first[length] <= second[start]
                for first, second in ((a, b), (b, a))
                for start, length in (("x", "width"), ("y", "height"))
            )
        for edge in graph["edges"]:
            assert within(boxes[int(edge["source"])], *edge["points"][0], 0.01)
            assert within(boxes[int(edge["target"])], *edge["points"][-1], 0.01)
            for point in edge["points"]:
                assert within(whole, *point, 0.01)
                assert not any(within(box, *point, -0.01) for box in boxes)
