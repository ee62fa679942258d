"""Finding opened lines where the case is nearly today's grid, and PMUs give each bus's injection.

Each row can be run alone, as in `one_line(range(50), metered=0.25, case="ieee39", lag_one=0.85)`.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import topowatch
from topowatch_sim import ac
from topowatch_sim.ac import Settings
from topowatch_sim.experiments.grid.trials import AFTER, BEFORE, Tally, Trial, attempt, measure, verdict
from topowatch_sim.experiments.markdown import figure, table
from topowatch_sim.experiments.plan import Plan

NORDIC_44 = Path(__file__).parents[5] / "shared" / "data" / "models" / "N44_BC.raw"
_NORMAL_S_PER_SEED = 18  # so that 200 seeds make an hour

ONE, FIVE = Trial(), Trial(lines=5)
ASKED = Trial(lines=5, metered=0.25, budget=10)
LOAD_STEP, REDISPATCH = Trial("load_step", metered=0.25), Trial("redispatch", metered=0.25)
SENSOR = Trial("sensor")

one_line = partial(measure, ONE)
five_lines = partial(measure, FIVE)  # with late=True, it starts after the attack
interrogation = partial(measure, ASKED)  # with strategy="random", the comparison
load_step = partial(measure, LOAD_STEP)
redispatch = partial(measure, REDISPATCH)
sensor_fault = partial(measure, SENSOR)  # with event="frozen", one kind
islanding = partial(measure, Trial("islanding"))


class Watch(NamedTuple):
    disturbances: int
    false_changes: list[dict[str, Any]]
    suspects: int  # though every sensor is sound
    cpu_s: float


def normal_operation(seed: int, seconds: float = 3600, metered: float = 1.0, **options: Any) -> Watch:
    """One unbroken run, in which nobody is asked. `options` are those of `ac.stream`."""
    tracker, disturbances, events, cpu_s = None, 0, [], 0.0
    for chunk in ac.stream(seed=seed, seconds=seconds, metered=metered, **options):
        tracker = tracker or topowatch.Tracker("ac", network=chunk.model.network, ask="none")
        fields, began = chunk.streamed(), time.process_time()
        events += tracker.observe(chunk.t, fields, chunk.nodes, chunk.branches).events
        cpu_s += time.process_time() - began
        disturbances += len(chunk.events)
    changes = [event for event in events if event["type"] == "change"]
    return Watch(disturbances, changes, sum(event["type"] == "suspect_channel" for event in events), cpu_s)


class Target(NamedTuple):
    title: str
    trial: Trial
    figure: str  # a property of Tally
    must: float
    aim: float


def _at(trial: Trial, metered: float) -> Trial:
    return replace(trial, metered=metered)


TARGETS = (
    *(
        Target(f"one line, {share:.0%} measured: hits", _at(ONE, share), "recall", must, aim)
        for share, must, aim in ((1.0, 0.98, 1.0), (0.5, 0.94, 0.98), (0.25, 0.9, 0.96))
    ),
    *(
        Target(
            f"one line, {share:.0%} measured: wrong above 0.9",
            _at(ONE, share),
            "confidently_wrong",
            0.02,
            0.003,
        )
        for share in (1.0, 0.5, 0.25)
    ),
    *(
        Target(f"five lines, {title}: {name}", trial, name, must, aim)
        for title, trial, must, aim in (
            ("100% measured", FIVE, 0.97, 0.995),
            ("100% measured, started after", replace(FIVE, late=True), 0.95, 0.99),
            ("25% measured", _at(FIVE, 0.25), 0.88, 0.96),
        )
        for name in ("precision", "recall")
    ),
    Target("five lines, 25% measured, 10 asked: recall", ASKED, "recall", 0.98, 0.997),
    Target("load step, 25% measured: taken for a line", LOAD_STEP, "alarmed", 0.03, 0.0),
    Target("redispatch, 25% measured: taken for a line", REDISPATCH, "alarmed", 0.08, 0.01),
    *(
        Target(
            f"sensor fault, {share:.0%} measured: taken for a line", _at(SENSOR, share), "alarmed", 0.01, 0.0
        )
        for share in (1.0, 0.25)
    ),
)
BESIDE = {
    "islanding trips": Trial("islanding"),
    "per-circuit currents": Trial(settings=Settings(response="circuits")),
    "P and Q": Trial(settings=Settings(response="power")),
    "wandering noise": Trial(settings=Settings(lag_one=0.85)),
    "loads walk, generators swing, 0.03 Hz off": Trial(
        settings=Settings(drift_kind="walk", swing=0.5, off_nominal_hz=0.03)
    ),
    "IEEE-39": Trial(case="ieee39"),
    "IEEE-300": Trial(case="ieee300"),
    **({"Nordic 44": Trial(case=str(NORDIC_44))} if NORDIC_44.is_file() else {}),
}


def run(plan: Plan) -> str:
    at_random = replace(ASKED, strategy="random")
    beside = {(title, share): _at(trial, share) for title, trial in BESIDE.items() for share in (1.0, 0.25)}
    trials = list(dict.fromkeys([*(target.trial for target in TARGETS), at_random]))
    tallies = {trial: Tally(scores) for trial, scores in plan.repeat("grid", attempt, trials).items()}
    fewer = replace(plan, seeds=plan.seeds[: (len(plan.seeds) + 1) // 2])
    tallies |= {
        trial: Tally(scores)
        for trial, scores in fewer.repeat("beside", attempt, list(beside.values())).items()
    }

    rows = []
    for title, trial, name, must, aim in TARGETS:
        value = getattr(tallies[trial], name)
        rows.append(
            [
                title,
                figure(value, ".1%"),
                f"{must:.1%}",
                f"{aim:.1%}",
                verdict(value, must, aim, higher=aim > must),
            ]
        )
    chosen, random = tallies[ASKED].missed, tallies[at_random].missed
    met = verdict(chosen / random, 1 / 3, 0.1, higher=False) if random else "-"
    rows.append(["lines missed after 10 asked, against random", f"{chosen} / {random}", "1/3", "1/10", met])

    figures = ("recall", "precision", "confidently_wrong")
    others = [
        [
            title,
            f"{share:.0%}",
            *(figure(getattr(tally, name), ".1%") for name in figures),
            f"{tally.cpu_s:.2f}",
        ]
        for (title, share), trial in beside.items()
        for tally in [tallies[trial]]
    ]

    seconds = _NORMAL_S_PER_SEED * len(plan.seeds)
    watches = replace(plan, seeds=plan.seeds[:1]).repeat("normal", partial(_watch, seconds), [1.0, 0.25])
    quiet = [
        [f"{share:.0%}", watch.disturbances, len(watch.false_changes), watch.suspects, f"{watch.cpu_s:.0f}"]
        for share, (watch,) in watches.items()
    ]
    return "\n\n".join(
        [
            f"Simulated, on IEEE-118 with {BEFORE} frames before the event and {AFTER} after; "
            f"seeds {plan.seeds[0]} to {plan.seeds[-1]}.",
            table(["target", "measured", "must", "aim", "met"], rows),
            f"One line, under other conditions; seeds {fewer.seeds[0]} to {fewer.seeds[-1]}.",
            table(["case", "measured", "hits", "precision", "wrong above 0.9", "CPU s"], others),
            f"{seconds:,} s of normal operation at 30 frames a second.",
            table(["measured", "disturbances", "false changes", "false suspects", "CPU s"], quiet),
        ]
    )


def _watch(seconds: float, metered: float, seed: int) -> Watch:
    return normal_operation(seed, seconds, metered)
