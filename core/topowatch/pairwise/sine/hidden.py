"""A node that is absent from the data, as a rival to links among its neighbours under `sine`.

It adds w_i sin(angle_i - phi) to each neighbour's response, and its own angle phi is unknown in every frame.
Links among the neighbours imitate that well, and where the angles stay close they do so exactly (Kron's
reduction). So phi is estimated, the node joins the graph, and the account with the greater evidence is kept.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.pairwise.dataset import Dataset
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.fit import GraphFit, HiddenNode, fit
from topowatch.pairwise.kernels import SineKernel
from topowatch.pairwise.observed import WILD
from topowatch.pairwise.sine.star import Star, fit_star

_MAX_TRIES = 6  # sets of neighbours, in one solve
_ROUNDS = 4  # of estimating the angle and sampling the links in turn
_LOG_PRIOR = -5.0  # of one more node
_LOUDEST = 48  # nodes whose residuals are compared, and the most in a clique
_SHARED_Z = 4.0  # standard errors, at which two residuals have a common cause
_PULLED_Z = 2.0  # the same, at which one node has a part in a cause that is known to exist
_DOUBTED = 0.85
_BLOCK = 16  # frames
_CLOSE = 0.7  # the phase-locking value at which a star can pass for a clique


def with_hidden_nodes(found: GraphFit, rng: np.random.Generator) -> GraphFit:
    """`found`, or a likelier fit from whose responses the hidden nodes' effects have been taken off."""
    dataset = found.dataset
    if not isinstance(kernel := dataset.observed.kernel, SineKernel) or dataset.brief or dataset.monotonous:
        return found
    tried: list[set[int]] = []
    while len(tried) < _MAX_TRIES:
        suspects = chain(_pulled(found), _correlated(found, kernel), _cliques(found, kernel))
        fresh = (g for g in suspects if all(2 * len(old.intersection(g.tolist())) <= len(g) for old in tried))
        if (group := next(fresh, None)) is None:
            break
        tried.append(set(group.tolist()))
        found = _likelier(found, kernel, group, rng)
    # Where a common cause is plain to see but could not be fitted, any link nearby may be its shadow.
    left = [group for group in (_correlated(found, kernel) if tried else ()) if len(group) > 2]
    if not left:
        return found
    near = np.isin(pair_ends(found.keys), np.concatenate(left)).any(axis=0)
    return replace(found, probability=np.where(near, found.probability.clip(max=_DOUBTED), found.probability))


def shadows(found: GraphFit) -> Bools:
    """Per pair: whether it may be only the reduction of a hidden oscillator that is too faint to fit.

    Links cancel in the sum of all velocities. A slow signal in that sum therefore comes from outside, and
    its source also links its k neighbours with about 1/k of a usual weight.
    """
    residual, precision = found.residual
    blocks = residual.shape[1] // _BLOCK
    if blocks < 4 or not len(found.links[1]):
        return np.zeros(len(found.keys), bool)
    total = _standardised(found).sum(axis=0)
    slow = total[: blocks * _BLOCK].reshape(blocks, -1).sum(axis=1).var() / _BLOCK
    sizes = np.sort(np.abs(found.links[1]))
    usual = sizes[np.cumsum(sizes**2).searchsorted(np.sum(sizes**2) / 2)]  # light links hardly move it
    # A dense cluster of light links is itself a sign, so less of a signal will then do.
    light = _neighbours(*pair_ends(found.links[0].incidence.keys[np.abs(found.links[1]) < usual / 2]))
    in_triangle = [bool(light[one] & light[other]) for one in light for other in light[one]]
    z = 0.5 if len(in_triangle) > len(residual) and np.mean(in_triangle) > 0.6 else 5.0
    outside = slow > (1 + z * np.sqrt(2 / blocks)) * (precision > 0).mean(axis=1).sum()
    return np.asarray(outside & (np.abs(found.weight) < usual / 2))


def _pulled(found: GraphFit) -> Iterator[Ints]:
    """The nodes that share in a slow pull from outside, if there is one.

    False links can take such a pull out of each node's residual, but not out of the sum of all, in which
    links cancel. Nor can they follow its steps from frame to frame, which show whom it reaches.
    """
    residual, precision = found.residual
    residual = residual * (precision > 0)
    total = residual.sum(axis=0)
    if found.dataset.observed.from_phases or _correlation_z(total[1:], total[:-1]) < _SHARED_Z:
        return
    steps = np.diff(residual)
    z = _correlation_z(steps, steps.sum(axis=0) - steps)
    if 2 < len(group := np.flatnonzero(z > _PULLED_Z)) <= _LOUDEST:
        yield group


def _correlation_z(one: Floats, other: Floats) -> Floats:
    """Along the last axis, in standard errors."""
    scale = np.sqrt((one**2).mean(axis=-1) * (other**2).sum(axis=-1))
    return np.asarray((one * other).sum(axis=-1) / np.maximum(scale, 1e-300))


def _correlated(found: GraphFit, kernel: SineKernel) -> Iterator[Ints]:
    """Sets of nodes whose residuals have a common cause, the plainest first."""
    dataset = found.dataset
    heard = np.flatnonzero(dataset.informed & (dataset.counts >= dataset.needed / 2))
    if len(heard) < 3:
        return
    loud = heard[found.noise[heard] > 1.5 * np.sort(found.noise[heard])[len(heard) // 8]]
    if len(loud := loud[np.argsort(-found.noise[loud])[:_LOUDEST]]) < 2:
        return
    # For any phi, the mean of sin(a - phi) sin(b - phi) grows with cos(a - b).
    turned = _standardised(found, loud) * np.exp(1j * np.nan_to_num(kernel.angle_rad[loud]))
    energy = np.abs(turned) ** 2
    variance = (energy @ energy.T + (turned**2 @ turned.conj().T ** 2).real) / 2
    z = (turned @ turned.conj().T).real / np.sqrt(np.maximum(variance, 1e-12))
    np.fill_diagonal(z, 0)
    strength = np.where(z > _SHARED_Z, z, 0).sum(axis=1)
    for node in np.argsort(-strength)[: np.count_nonzero(strength)]:
        yield np.sort(np.r_[loud[node], loud[z[node] > _SHARED_Z - 1]])


def _cliques(found: GraphFit, kernel: SineKernel) -> Iterator[Ints]:
    """Sets of four or more nodes with close angles, nearly all linked to one another; the largest first."""
    source, target = pair_ends(found.links[0].incidence.keys)
    sample = np.nan_to_num(np.exp(1j * kernel.angle_rad[:, :: 1 + kernel.angle_rad.shape[1] // 16]))
    products = sample[source] * sample[target].conj()
    close = np.abs(products.sum(axis=1)) > _CLOSE * np.abs(products).sum(axis=1)
    neighbours = _neighbours(source[close], target[close])
    pairs = [(one, other) for one in neighbours for other in neighbours[one] if one < other]
    for group in sorted((neighbours[a] & neighbours[b] | {a, b} for a, b in pairs), key=len, reverse=True):
        clique = [node for node in group if len(neighbours[node] & group) > 0.7 * (len(group) - 1)]
        if 3 < len(clique) <= _LOUDEST:
            yield np.sort(clique)


def _neighbours(source: Ints, target: Ints) -> dict[int, set[int]]:
    neighbours = defaultdict(set)
    for one, other in zip(source.tolist(), target.tolist(), strict=True):
        neighbours[one].add(other)
        neighbours[other].add(one)
    return neighbours


def _likelier(plain: GraphFit, kernel: SineKernel, group: Ints, rng: np.random.Generator) -> GraphFit:
    """`plain`, or a rival in which one node is linked to about these."""
    dataset, nodes = plain.dataset, plain.dataset.observed.nodes
    observed = dataset.observed
    # At first, the group's links weigh nothing, unless a quiet outsider vouches for them.
    keys, weight = plain.links[0].incidence.keys, plain.links[1]
    inside = np.isin(np.arange(nodes), group)
    doubted, (source, target) = inside | (plain.noise > 3 * plain.usual_noise), pair_ends(keys)
    kept = ~(inside[source] & doubted[target] | inside[target] & doubted[source])
    guess, noise = Star(group, np.zeros(len(group)), keys, weight * kept), np.full(nodes, plain.usual_noise)
    accounts = [(_log_evidence(plain, dataset.counts), plain)]
    for turn in range(_ROUNDS):
        star, angle_rad = fit_star(observed, kernel, guess.widened() if turn else guess, noise)
        wider = replace(
            observed,
            kernel=SineKernel(np.vstack([kernel.angle_rad, angle_rad]), kernel.gain),
            response=np.pad(observed.response, ((0, 1), (0, 0))),
            seen=np.pad(observed.seen, ((0, 1), (0, 0))),
        )
        start = star.centred_on(nodes)
        # Judged afresh, states that only just vary enough could be set aside, and the rival with them.
        rival = fit(
            Dataset.of(wider, dataset.archive, dataset.prior, varied=True), rng, thorough=False, start=start
        )
        keys, weight = rival.links[0].incidence.keys, rival.links[1]
        source, target = pair_ends(keys)
        if np.count_nonzero(own := (target == nodes) & (weight > 0)) < 2:
            break
        guess = Star(source[own], weight[own], keys[target < nodes], weight[target < nodes])
        noise = np.maximum(rival.noise[:-1], plain.usual_noise)
        if turn == _ROUNDS - 1 or (
            np.array_equal(keys, np.sort(start[0])) and len(guess.widened().neighbours) == own.sum()
        ):
            difference = kernel.angle_rad[guess.neighbours] - angle_rad
            hidden = HiddenNode(guess.neighbours, weight[own, None] * kernel.gain * np.sin(difference))
            if not _is_internal(rival, hidden):
                evidence = _hidden_evidence(rival, dataset.counts, guess, difference, kernel.gain)
                accounts.append((evidence, _without_last_node(rival, plain, hidden)))
            break
    # The node may be in the data after all: a bus with no injection shows none of its links one by one.
    twin = int(np.nan_to_num(np.cos(kernel.angle_rad - angle_rad)).sum(axis=1).argmax())
    if twin not in star.neighbours:
        visible = replace(fit(dataset, rng, thorough=False, start=star.centred_on(twin)), hidden=plain.hidden)
        accounts.append((_log_evidence(visible, dataset.counts), visible))
    best = max(accounts, key=lambda account: account[0])[1]
    if best is plain or not plain.disputed:
        return best
    # A rival is one chain, which may be sure by accident of what several disagreed on elsewhere.
    at = plain.keys.searchsorted(best.keys).clip(max=len(plain.keys) - 1)
    agreed = np.minimum(
        best.probability, np.maximum(plain.probability[at] * (plain.keys[at] == best.keys), 0.5)
    )
    near = np.isin(pair_ends(best.keys), star.neighbours).any(axis=0)
    return replace(best, probability=np.where(near, best.probability, agreed), disputed=plain.disputed)


def _hidden_evidence(rival: GraphFit, counts: Floats, star: Star, difference: Floats, gain: Floats) -> float:
    """Fitting phi took each reading's leverage out of its residual, and integrating phi out has a price."""
    group, coupling, known = star.neighbours, star.coupling, ~np.isnan(difference).all(axis=0)
    slope = np.nan_to_num(coupling[:, None] * gain * np.cos(difference)) * rival.dataset.observed.seen[group]
    information = (slope**2).sum(axis=1) / np.maximum(rival.noise[group], rival.usual_noise)
    freedom = np.ones(len(rival.noise))
    freedom[group] = np.maximum(1 - information / information.sum(), 0.05)
    # Its prior is a normal about the neighbours' mean angle.
    spread = np.var(np.angle(coupling @ np.nan_to_num(np.exp(1j * difference[:, known]))))
    precision = (slope**2).sum(axis=1) @ (freedom / rival.noise)[group] / known.sum()
    occam = known.sum() / 2 * np.log(max(spread * precision, 1.0))
    return float(_log_evidence(rival, np.r_[counts, 0], freedom) - occam + _LOG_PRIOR)


def _standardised(found: GraphFit, nodes: Ints | slice = slice(None)) -> Floats:
    residual, precision = found.residual
    return np.asarray(np.clip(residual[nodes] * np.sqrt(precision[nodes]), -WILD, WILD))


def _log_evidence(found: GraphFit, counts: Floats, freedom: Floats | float = 1.0) -> float:
    """The Bayesian information criterion, with each link's prior odds. `counts` are responses per node."""
    seen = np.maximum((found.residual[1] > 0).sum(axis=1), 1)
    variance = found.noise * (_standardised(found) ** 2).sum(axis=1) / seen / freedom
    variance = np.maximum(variance, found.dataset.noise_levels[0])
    per_link = np.log(len(counts) * counts.max()) / 2 + 2
    return float(-counts @ np.log(variance) / 2 - per_link * len(found.links[1]))


def _is_internal(rival: GraphFit, hidden: HiddenNode) -> bool:
    """Whether what it gives its neighbours is missing at other nodes, as when a node's links have changed."""
    residual, precision = rival.residual
    given = np.nansum(hidden.effect, axis=0) * (precision > 0)
    slope = (residual * given).sum(axis=1) / np.maximum((given**2).sum(axis=1), 1e-300)
    return bool(slope[rival.noise > 3 * rival.usual_noise].sum() < -0.5)


def _without_last_node(rival: GraphFit, plain: GraphFit, hidden: HiddenNode) -> GraphFit:
    dataset = plain.dataset
    visible: Bools = pair_ends(rival.keys)[1] < dataset.observed.nodes
    return replace(
        rival,
        dataset=Dataset.of(hidden.taken_off(dataset.observed), dataset.archive, dataset.prior),
        keys=rival.keys[visible],
        probability=rival.probability[visible],
        weight=rival.weight[visible],
        weight_sd=rival.weight_sd[visible],
        noise=rival.noise[:-1],
        ridge=rival.ridge[:-1],
        unseen_links=rival.unseen_links[:-1],
        hidden=(*plain.hidden, hidden),
    )
