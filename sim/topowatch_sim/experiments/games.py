"""`matrix-game` on the human games of Ando, Nishi and Handcock (2025), whose links change every round."""

from functools import partial
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd

from topowatch.errors import InputError
from topowatch.offline import infer_by
from topowatch_sim.experiments.markdown import table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.trials import HONESTY, Score, honesty, pooled, score
from topowatch_sim.networks import Network
from topowatch_sim.scenarios import PRISONERS_DILEMMA

_LINK_COLUMNS = ["game", "round", "player_a", "player_b"]


def run(plan: Plan, folder: Path) -> str:
    """The data are fixed, so only the first seed is used."""
    try:
        links = pd.read_csv(folder / "links.csv", usecols=_LINK_COLUMNS, dtype=str).astype({"round": int})
    except ValueError as error:
        raise InputError(f"{folder / 'links.csv'}: {error}; give {', '.join(_LINK_COLUMNS)}") from None
    rounds = range(1, links["round"].max() + 1)
    spans = {
        "each round alone": [(now, now) for now in rounds],
        "the last two rounds": [(now - 1, now) for now in rounds],
        "all rounds so far": [(0, now) for now in rounds],
        "the whole file, at its last round": [(0, rounds[-1])],
    }
    distinct = sorted({span for listed in spans.values() for span in listed})
    once = Plan(plan.seeds[:1], plan.jobs, plan.output)
    scored = once.repeat("games", partial(_score_span, folder / "rounds.csv", links), distinct)
    rows = []
    for name, listed in spans.items():
        scores, counts = zip(*(game for span in listed for game in scored[span][0]), strict=True)
        (probability, real), pairs = pooled(scores), sum(counts)
        density = real.sum() / pairs
        wrong = f"{sum(game.wrong for game in scores) / pairs:.1%} ({min(density, 1 - density):.1%})"
        brier = f"{np.sum((probability - real) ** 2) / pairs:.3f} ({density * (1 - density):.3f})"
        left_out = f"{pairs - np.count_nonzero(probability)} ({np.sum(real & (probability == 0))})"
        rows.append([name, pairs, wrong, brier, left_out, *honesty(scores)])
    header = [
        "data given",
        "pairs",
        "called wrongly (blind)",
        "Brier score (blind)",
        "left out, so 0 (real)",
        *HONESTY,
    ]
    note = "The truth is the links that paid the last round given. A blind guess knows only the density."
    return f"{note}\n\n{table(header, rows)}"


def _score_span(path: Path, links: pd.DataFrame, span: tuple[int, int], seed: int) -> list[tuple[Score, int]]:
    """Each game's score and number of pairs."""
    estimates = infer_by(
        path,
        "game",
        model="matrix-game",
        columns="t=round,node=player",
        payoffs=PRISONERS_DILEMMA,
        actions="C,D",
        start=span[0],
        until=span[1],
        seed=seed,
    )
    paying = links[links["round"] == span[1] - 1]  # a round is paid on the links of the one before
    found = []
    for game, estimate in estimates.items():
        ends = paying.loc[paying["game"] == game, ["player_a", "player_b"]].map(estimate.nodes.index)
        truth = Network(estimate.nodes, {(min(pair), max(pair)): 1.0 for pair in ends.to_numpy().tolist()})
        found.append((score(estimate, truth), comb(len(estimate.nodes), 2)))
    return found
