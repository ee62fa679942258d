"""The live page, in headless Chromium."""

import time

import networkx
from playwright.sync_api import expect

expect.set_options(timeout=60_000)

CY = "document.getElementById('map')._cyreg.cy"
RING = [(str(node), str((node + 1) % 8)) for node in range(8)]


def show(page, site):
    page.goto(site.url)
    settle(page)


def settle(page):
    page.wait_for_selector("#map[data-placed][aria-busy=false]")


def drawn(page, selector):
    """The nodes, or the links' ends, that are drawn with these classes."""
    ends = "(mark.isNode() ? [mark] : [mark.source(), mark.target()]).map(end => end.data('node')).join()"
    return sorted(page.evaluate(f"selector => {CY}.$(selector).map(mark => {ends})", selector))


def places(page):
    return page.evaluate(
        f"() => Object.fromEntries({CY}.nodes().map(n => [n.data('node'), n.renderedPosition()]))"
    )


def change(name, /, source, target, **keys):
    opened = {"kind": "opened", "branch": "37", "probability": 0.98, "since": 11.2, "alternatives": []}
    return {"id": name, "source": source, "target": target} | opened | keys


def test_an_attack_is_drawn_and_listed_and_moves_nothing(page, site, estimate):
    site.publish(estimate([*RING, ("0", "spur")]))
    show(page, site)
    expect(page.locator("#verdict")).to_have_text("No change found")
    before = page.evaluate(f"() => {CY}.nodes().map(node => node.position())")

    group = change("c2", "2", "3", alternatives=[change("c2", "3", "4"), change("c2", "4", "5")])
    after = estimate([*RING, ("0", "spur")], changes=[change("c1", "0", "spur", name="North tie"), group])
    after["changes"].append(change("c3", "1", "5", kind="added"))
    after["edges"].pop()
    after["edges"][0]["probability"] = 0.699
    after["edges"][1]["circuits"] = [{"branch": "2", "probability": 0.999, "observed": False}]
    suspect = {"node": "6", "branch": None, "reason": "frozen", "since": 3.0}
    after |= {"islands": [["spur"]], "suspect_channels": [suspect], "interrogated": ["5"]}
    events = [
        after["changes"][0] | {"type": "change", "change": "c1", "t": 1.7e9},
        suspect | {"type": "suspect_channel", "t": 1.7e9},
        {"type": "gap", "t": 1.7e9},
    ]
    site.publish(after, events, asking=["7"])

    expect(page.locator("#verdict")).to_have_text("3 changes, 1 island, 1 suspect sensor")
    expect(page.locator("#changes")).to_contain_text("North tie, branch 37")
    expect(page.locator("#changes")).to_contain_text("One of 3 links opened")
    expect(page.locator("#islands")).to_contain_text("1 node cut off: spur")
    expect(page.locator("#suspects")).to_contain_text("frozen")
    expect(page.locator("#events li")).to_contain_text(["2023-11-14 22:13:20", "sensor at 6", "Change c1"])
    expect(page.locator("#asking")).to_contain_text("Being asked: 7")
    assert drawn(page, ".opened") == ["0,spur", "2,3", "3,4", "4,5"]
    assert drawn(page, ".added") == ["1,5"]
    assert drawn(page, ".candidate") == ["2,3", "3,4", "4,5"]
    assert drawn(page, ".doubtful[label = '69%']") == ["0,1"]
    marked = [drawn(page, f".{name}") for name in ("unobserved", "island", "suspect", "asked", "asking")]
    assert marked == [["1,2"], ["spur"], ["6"], ["5"], ["7"]]
    settle(page)
    assert page.evaluate(f"() => {CY}.nodes().map(node => node.position())") == before


def test_a_click_or_the_keyboard_opens_a_posterior_and_names_stay_text(page, site, estimate):
    odd = '<img src=x> "a/b"&#?'
    document = estimate([(odd, "__proto__"), ("__proto__", odd), ("__proto__", "c")], directed=True)
    document["edges"][0]["sign"] = -1
    document["nodes"][0] |= {"name": "<b>North</b>", "equation": "x < y"}
    faint = {"source": "c", "target": odd, "probability": 0.3, "weight": 1.0, "weight_sd": 0.5}
    row = {"node": odd, "expected_improvement": 0.4, "links": [faint]}
    site.publish_posterior(odd, row)
    site.publish(document)
    show(page, site)
    assert drawn(page, ".negative") == [f"{odd},__proto__"] and len(drawn(page, "edge.directed")) == 3

    page.locator("#map").click(position=places(page)[odd])
    panel = page.locator("#node")
    for text in (f"<b>North</b> ({odd})", "x < y", "lowers", "not an edge", "30%"):
        expect(panel).to_contain_text(text)
    assert drawn(page, ".faint") == [f"c,{odd}"]
    assert page.locator("img, #node b").count() == 0

    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()
    page.keyboard.type("/north\n")
    expect(panel).to_contain_text("30%")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(panel.locator("h2")).to_have_text("Node __proto__")


def test_the_page_says_whenever_it_is_not_live(page, site, estimate):
    alarm, live = page.get_by_role("alert"), estimate(RING)
    page.clock.install()

    def told(text):
        page.clock.fast_forward(1000)  # to the next poll
        expect(alarm).to_contain_text(text)
        expect(page.locator("#pulse")).to_contain_text("Not live")

    page.goto(site.url)
    told("Starting")
    site.publish(estimate([], frames=0, t=None))
    told("No data yet")
    site.publish(live | {"stale": True})
    told("The feed has stopped")
    expect(page.locator("#verdict")).to_have_text("Last known: No change found")
    site.ready = False
    told("not connected to the broker")
    site.metrics.last_frame.set(time.time() - 60)
    site.metrics.backlog.set(500)
    site.publish(live)
    site.ready = True
    told("500 frames waiting")
    site.healthy = False
    told("Daemon stuck")
    site.stop()
    told("Daemon lost")
    assert len(drawn(page, "edge")) == len(RING)

    site.healthy = True
    site.metrics.backlog.set(0)
    site.start()
    expect(alarm).to_be_hidden()
    expect(page).to_have_title("No change found · topowatch")


def test_a_network_that_is_being_learned_ends_legible(page, site, estimate):
    mesh = networkx.convert_node_labels_to_integers(networkx.grid_2d_graph(10, 12))
    pairs = [(str(source), str(target)) for source, target in mesh.edges]
    full = estimate(pairs, model="sine")
    site.publish(full | {"edges": full["edges"][::20]})
    show(page, site)
    site.publish(full)
    expect(page.locator("#facts")).to_contain_text(f"{len(pairs)} edges")
    settle(page)

    at = {node: complex(place["x"], place["y"]) for node, place in places(page).items()}
    box, zoom = page.locator("#map").bounding_box(), page.evaluate(f"() => {CY}.zoom()")
    assert all(0 < z.real < box["width"] and 0 < z.imag < box["height"] for z in at.values())
    assert min(abs(at[a] - at[b]) for a in at for b in at if a < b) > 30 * zoom  # no two overlap
    assert max(abs(at[a] - at[b]) for a, b in pairs) < box["width"] / 5
    assert 13 * zoom > 9  # pixels of a label
