"""The live page, in headless Chromium and Firefox."""

import time
from dataclasses import replace

import networkx
import numpy as np
import pytest
from playwright.sync_api import expect

from topowatch.frames import as_frames
from topowatch.parsing import parse_options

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


def on_screen(page, selector):
    """Whether an element's first line is what a user sees at its place, with no scrolling."""
    return page.locator(selector).first.evaluate("""element => {
        const {left, right, top} = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint((left + right) / 2, top + 10));
    }""")


def ieee118(site, estimate, **keys):
    site.options = parse_options("ac", network="ieee118")
    network = site.options.network
    ends = zip(network.source, network.target, strict=True)
    return estimate(list(dict.fromkeys((network.nodes[a], network.nodes[b]) for a, b in ends)), **keys)


def test_an_attack_is_drawn_and_listed_and_moves_nothing(page, site, estimate, change):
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
    expect(page.locator("#changes")).to_contain_text("One of 3 circuits opened")
    expect(page.locator("#islands")).to_contain_text("1 bus cut off: spur")
    expect(page.locator("#suspects")).to_contain_text("Frozen value bus 6")
    expect(page.locator("#events li")).to_contain_text(["2023-11-14 22:13:20", "sensor: bus 6", "Change c1"])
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
    document["edges"][0]["sign"], document["edges"][1]["sign"] = -1, 0
    document["nodes"][0] |= {"name": "<b>North</b>", "equation": "x < y"}
    faint = {"source": "c", "target": odd, "probability": 0.3, "weight": 1.0, "weight_sd": 0.5}
    row = {"node": odd, "expected_improvement": 0.4, "links": [faint]}
    site.posteriors[odd] = row
    site.publish(document)
    show(page, site)
    assert drawn(page, ".lowers") == [f"{odd},__proto__"] and len(drawn(page, "edge.directed")) == 3
    assert drawn(page, ".raises") == [] and len(drawn(page, ".unsigned")) == 2

    page.evaluate("new Promise((done) => setTimeout(done, 500))")  # the map fits itself after it is drawn
    page.locator("#map").click(position=places(page)[odd])
    panel = page.locator("#panel")
    for text in (f"<b>North</b> ({odd})", "x < y", "lowers", "__proto__ no clear sign", "not an edge", "30%"):
        expect(panel).to_contain_text(text)
    assert drawn(page, ".faint") == [f"c,{odd}"]
    assert page.locator("img, bdi b").count() == 0

    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()
    page.keyboard.type("/north\n")
    expect(panel).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(panel.locator("h3")).to_have_text("Bus __proto__")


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
    site.not_ready = "not connected to the broker"
    told("not connected to the broker")
    site.metrics.last_frame.set(time.time() - 60)
    site.metrics.backlog.set(500)
    site.publish(live)
    site.not_ready = None
    told("Frames waiting: 500")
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


@pytest.mark.slow
def test_a_network_that_is_being_learned_ends_legible(page, site, estimate):
    page.set_viewport_size({"width": 1400, "height": 850})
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


def test_a_grid_shows_its_disputes_splits_dead_buses_loading_and_evidence(page, site, estimate, change):
    reading = {"node": "49", "branch": "67", "device": "<pmu>", "field": "p_pu"}
    levels = {"measured": 0.001, "if_changed": 0.0, "if_unchanged": 0.65}
    evidence = {
        "log_odds": 4.6,
        "rival": "a load step",
        "readings": [reading | levels],
        "rests_on": ["<pmu>"],
    }
    across, lost = {"angle_deg": -21.34, "v_mag_pu": 0.02}, {"de_energised": ["117"], "load_lost_mw": 20}
    document = ieee118(site, estimate, de_energised=["117"], islands=[["117"]])
    document["changes"] = [
        change("c1", "42", "49", branch="67", evidence=evidence, across=across, reported=False),
        change("c2", "42", "49", branch="66"),
        change("c3", "37", "37", kind="split", branch=None, since=20, sections=[["47"], ["48", "50"]]),
        change("c4", "12", "117", since=30, **lost),
        change("c5", "1", "2", since=40, planned=True),
    ]
    document["accepted"] = [change("c0", "8", "9")]
    sure = {"node": "49", "probability": 0.97, "since": 11.2}
    document["disputed"] = [sure | {"branch": "67", "reported": "closed"}]
    document["suspect_devices"] = [sure | {"device": "rtu-7", "reason": "forged"}]
    flow = {"branch": "8", "source": "8", "target": "5", "p_mw": 338.0, "loading": 1.12}
    site.present = {"buses": [], "circuits": [flow, flow | {"branch": "9", "loading": None}]}
    t = np.arange(10, 12.5, 0.1)
    site.blocks = [
        as_frames(site.options, t, {"p_pu": 0.65 * (t < 11.15)[:, None]}, ["49"], ["67"], ["<pmu>"])
    ]
    site.publish(document)
    show(page, site)

    expect(page.locator("#verdict")).to_have_text(
        "5 changes, 1 dispute, 1 dead bus, 1 overload, 1 suspect device, 1 acknowledged change"
    )
    for section, text in {
        "changes": "Substation 117 is dead: 1 circuit, 20 MW",
        "disputes": "Branch 67 is open, but bus 49 reports it closed",
        "devices": "False readings device rtu-7 at bus 49",
        "loading": "112% of rating",
        "accepted": "c0",
    }.items():
        expect(page.locator(f"#{section}")).to_contain_text(text)
    marked = [drawn(page, f".{name}") for name in ("split", "dead", "forged", "overloaded", "expected")]
    assert marked == [["37,37"], ["117"], ["49"], ["8,5"], ["1,2", "8,9"]]
    tags = page.evaluate(f"() => {CY}.$('.disputed').map(mark => mark.data('label').split(/\\s/))")
    assert [[word for word in tag if word[0] in "c≠"] for tag in tags] == [
        ["c1", "c2", "≠"]
    ]  # twins share one

    page.locator("#changes [data-claim=c1]").click()
    for text in ("-21.3°", "99 times as likely as", "a load step", "without device <pmu>", "if not65"):
        expect(page.locator("#panel")).to_contain_text(text)
    assert page.locator("#panel path.measured").first.get_attribute("d").count(",") == len(t)


def test_a_click_on_a_bus_gives_that_bus_whatever_is_drawn_across_it(page, site, estimate, change):
    lines = [("76", "77"), ("104", "105"), ("63", "59")]
    site.publish(ieee118(site, estimate, changes=[change(f"c{a}", a, b) for a, b in lines]))
    show(page, site)
    for bus in ("77", "76", "105", "59"):
        page.locator("#map").click(position=places(page)[bus])
        expect(page.locator("#panel h3")).to_have_text(f"Bus {bus}")
        page.wait_for_function(f"() => Math.abs({CY}.width() - {CY}.container().clientWidth) < 1")


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(390, 700), (800, 360), (1280, 720)])
def test_the_newest_change_the_choice_and_the_banner_are_on_the_screen(
    page, site, estimate, change, width, height
):
    page.set_viewport_size({"width": width, "height": height})
    changes = [change(f"c{n}", *RING[n], since=10.0 * n) for n in range(7)]
    unseen = [{"source": "7", "target": "0", "branch": "8"}]
    site.publish(estimate(RING, changes=changes, unobservable=unseen))
    show(page, site)
    assert on_screen(page, "[data-claim=c6]")

    page.locator("#unobservable button").click()
    box, at = page.locator("#map").bounding_box(), places(page)
    assert on_screen(page, "#map") and box["y"] + box["height"] <= height
    assert all(0 < at[bus]["x"] < box["width"] and 0 < at[bus]["y"] < box["height"] for bus in "70")
    page.locator("[data-claim=c0]").click()
    expect(page.locator("#panel h3")).to_contain_text("c0")
    assert on_screen(page, "#panel h3") and on_screen(page, "#map")
    site.stop()
    expect(page.get_by_role("alert")).to_contain_text("Daemon lost")
    assert on_screen(page, "#alarm")
    site.start()


@pytest.mark.slow
def test_old_events_are_reached_and_what_is_open_survives_news(page, site, estimate, change):
    def trip(n):
        return change(f"e{n}", "0", "1") | {"type": "change", "change": f"c{n}", "t": n}

    lost = [
        {"id": f"s{n}", "type": "suspect_channel", "node": str(n), "reason": "missing", "t": 50}
        for n in range(99)
    ]
    events = [*map(trip, range(40)), *lost]
    site.publish(estimate(RING), events)
    show(page, site)
    rows = page.locator("#events li")
    expect(rows).to_contain_text(["99 sensors became suspect", "Change c39", "Change c38"])
    page.get_by_text("Show older events").click()
    expect(rows.last).to_contain_text("Change c0")

    page.locator("#events summary").click()
    site.publish(estimate(RING, changes=[change("c40", "0", "1")]), [*events, trip(40)])
    expect(rows.first).to_contain_text("Change c40")
    expect(page.locator("#events summary")).to_be_focused()
    expect(page.get_by_text("Suspect sensor: bus 98")).to_be_visible()


@pytest.mark.slow
def test_a_wall_display_has_large_text_and_the_models_coordinates_are_used(page, site, estimate):
    page.set_viewport_size({"width": 2560, "height": 1440})
    document = ieee118(site, estimate)
    network = site.options.network
    east, north = np.divmod(np.arange(118), 9)
    coordinates = np.c_[east, north] * 0.01 + (8.0, 47.0)
    coordinates[1], coordinates[50] = coordinates[0], np.nan
    site.options = replace(site.options, network=replace(network, coordinates=coordinates))
    site.publish(document)
    show(page, site)

    at = np.array([[place["x"], -place["y"]] for place in map(places(page).get, network.nodes)])
    known = np.isfinite(coordinates[:, 0])
    assert np.isfinite(at).all()
    assert all(np.corrcoef(at[known, axis], coordinates[known, axis])[0, 1] > 0.99 for axis in (0, 1))
    zoom = page.evaluate(f"() => {CY}.zoom()")
    assert np.hypot(*(at[0] - at[1])) > 27 * zoom  # two buses of one substation do not overlap
    assert page.evaluate("() => parseFloat(getComputedStyle(document.body).fontSize)") > 24
