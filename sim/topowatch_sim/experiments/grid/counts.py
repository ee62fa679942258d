"""Judging a tracker's answers to a scene against its truth."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

import topowatch
from topowatch_sim.ac.control_room import FalseStatus, Forge, Truth, draws, play
from topowatch_sim.ac.control_room.claims import group, is_wrong, named, suspects
from topowatch_sim.ac.scenario import Entry
from topowatch_sim.experiments.grid.scenes import Scene
from topowatch_sim.experiments.grid.trials import CONFIDENT
from topowatch_sim.scoring import LARGEST_GROUP, claim_for

Counts = dict[str, tuple[float, float]]  # by figure: a part, and the whole that it is a share of


class Answer(NamedTuple):
    """The state of things at the end of a stage."""

    truth: Truth
    changes: list[Entry]
    cut_off: set[str]  # the buses said to be dead, or in an island


class Run(NamedTuple):
    scene: Scene
    estimate: topowatch.Estimate  # the last
    answers: list[Answer]
    events: list[dict[str, Any]]
    ever: list[Truth]
    happened: list[Any]
    cpu_s: float


def run_scene(scene: Scene) -> Run:
    tracker, answers, events, happened, cpu_s = scene.tracker(), [], [], [], 0.0
    ever: list[Truth] = []
    for stage in scene.stages:
        began = time.process_time()
        events += play(tracker, stage, scene.messages, budget=scene.budget)
        estimate = tracker.estimate()
        cpu_s += time.process_time() - began
        cut_off = set(estimate.de_energised).union(*estimate.to_dict()["islands"])
        answers.append(Answer(stage.truth(), estimate.changes, cut_off))
        ever += stage.truths if len(ever) < 2 or stage.changes != ever[-1].changes else []
        happened += stage.events
    return Run(scene, estimate, answers, events, ever, happened, cpu_s)


def count(run: Run) -> Counts:
    return _changes(run) | _suspects(run) | _status(run) | _splits(run) | {"cpu_s": (run.cpu_s, 1)}


def named_after_s(run: Run, change: Entry) -> float:
    """From the change to the first event that names it."""
    times = [event["at"] for event in _of_type(run, "change") if claim_for(change, [event])]
    found = change["id"] in named(run.answers[-1].truth.changes, run.estimate.changes)
    return float(min(times, default=np.inf) - change["since"]) if found else np.inf


def later(run: Run) -> list[Entry]:
    """The true changes at the end that the scene's events made."""
    made = {str(getattr(event, "branch", "")) for event in run.happened if not isinstance(event, FalseStatus)}
    return [change for change in run.answers[-1].truth.changes if change["branch"] in made]


def _of_type(run: Run, *types: str) -> list[dict[str, Any]]:
    return [event for event in run.events if event["type"] in types]


def _share(flags: Iterable[Any]) -> tuple[float, float]:
    listed = list(map(bool, flags))
    return sum(listed), len(listed)


def _changes(run: Run) -> Counts:
    room, true, claims = run.scene.room, run.answers[-1].truth.changes, run.estimate.changes
    found, made, raised = named(true, claims), later(run), _of_type(run, "change")
    ever = [change for truth in run.ever for change in truth.changes]
    wrong = [one for one in raised + [c for at in run.answers for c in at.changes] if is_wrong(one, ever)]
    out = [one for one in true if one["branch"] and one not in made and one["mva"] >= run.scene.least_mva]
    metered = draws.metered(room)
    seen_closed = {
        circuit["branch"]
        for edge in run.estimate.edges
        for circuit in edge["circuits"]
        if circuit["observed"] and circuit["probability"] > 0.5
    }
    opened = [change for change in true if change["kind"] == "opened"]
    overlooked = {one["id"] for one in opened if one["branch"] in seen_closed and one["id"] not in found}
    scans = [
        named_after_s(run, one)
        / max(room.rtus.period_s[room.model.bus(one[end])] for end in ("source", "target"))
        for one in made
    ]
    fakes = [{"branch": str(one)} for event in run.happened if isinstance(event, Forge) for one in event.fake]
    return {
        "wrong": _share([any(one["probability"] > CONFIDENT for one in wrong)]),
        "any_wrong": _share([wrong]),
        "false_changes": (sum(is_wrong(one, ever) for one in raised), 1),
        "out_found": _share(one["id"] in found for one in out),
        "metered_found": _share(
            one["id"] in found for one in out if metered[room.model.branch(one["branch"])]
        ),
        "found": _share(one["id"] in found for one in made),
        "all_found": _share(
            [all(one["id"] in found for one in made) and not any(is_wrong(c, true) for c in claims)]
        ),
        "open_at": _share(found.get(one["id"], {}).get("open_at") == one.get("open_at") for one in made),
        "seen_closed": _share(one["id"] in overlooked for one in opened),
        "hidden_seen_closed": _share(one["id"] in overlooked for one in made),
        "in_3_scans": _share(one <= 3 for one in scans if one < np.inf),
        "in_2_scans": _share(one <= 2 for one in scans if one < np.inf),
        "fake_rejected": _share(all(is_wrong(claim, [one]) for claim in claims) for one in fakes),
        "one_change": _share([len(raised) == len(found) == len(true) and not _of_type(run, "cleared")]),
        "hazard": _share([any(_hazard(answer, run.answers[0]) for answer in run.answers[1:])]),
    }


def _hazard(answer: Answer, first: Answer) -> bool:
    """A live bus is said to be cut off, or a closed circuit between live buses to have opened since."""
    dead = set(answer.truth.dead)
    return bool(answer.cut_off - dead) or any(
        claim["kind"] == "opened"
        and claim["since"] > first.truth.t
        and is_wrong(claim, answer.truth.changes)
        and dead.isdisjoint([claim["source"], claim["target"]])
        for claim in answer.changes
    )


def _suspects(run: Run) -> Counts:
    liars = run.answers[-1].truth.liars
    lying = {device[3:] for truth in run.ever for device in truth.liars}
    devices = run.estimate.suspect_devices
    standing: list[Any] = [*run.estimate.to_dict()["suspect_channels"], *devices]
    raised = [one for one in suspects(run.events) if one["node"] not in lying]
    blamed = [one for one in standing if one["node"] not in lying]
    return {
        "blamed": (len(blamed), 1),
        "false_suspects": (len(raised), 1),
        "honest_blamed": _share([blamed or raised]),
        "liars_named": _share(device in {one["device"] for one in devices} for device in liars),
    }


def _status(run: Run) -> Counts:
    false = {branch for _, branch in run.answers[-1].truth.false_status}
    disputed = {dispute["branch"] for dispute in run.estimate.disputed}
    return {
        "disputed": _share(branch in disputed for branch in false),
        "true_disputed": (len(disputed - false), len(run.scene.room.model.branches) - len(false)),
    }


def _splits(run: Run) -> Counts:
    """A split is judged at the end of the first stage, and its closing at the end of the last."""
    truth, claims, _ = run.answers[0]
    opened = {change["branch"] for change in truth.changes}

    def sections(change: Mapping[str, Any]) -> set[frozenset[str]]:
        return {frozenset(section) - opened for section in change.get("sections", [])}

    splits = [change for change in truth.changes if change["kind"] == "split"]
    ours = [claim for claim in claims if claim["kind"] == "split" and len(group(claim)) <= LARGEST_GROUP]
    hits = [(one, claim) for one in splits for claim in ours if not is_wrong(claim, [one])]
    return {
        "split_named": (len(hits), len(splits)),
        "sections_right": (sum(sections(one) == sections(claim) for one, claim in hits), len(splits)),
        "split_cleared": _share(all(c["kind"] != "split" for c in run.estimate.changes) for _ in hits),
    }
