"""The posterior over subsets of grouped regression columns, with coefficients and noise integrated out.

The slab is Zellner's, with its scale fitted. Columns and response are centred and of unit norm, and the
intercept has a spike at zero too. The first `FIXED` columns of a support are in every model.
"""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.inference.compiled import compiled, compiled_step

# Rows of `numbers`: a column's product with the response, its mean, and the log prior odds against it.
PRODUCT, MEAN, COST, SAVING = range(4)
# Rows of `links`. A column belongs to one or two groups, and costs SAVING less while EARLIER is in.
GROUP, PARTNER, EARLIER, LATER, CACHED = range(5)
# Entries of `settings`.
ROWS, RESPONSE_MEAN, FIXED, MOST, LEAST_SLAB = range(5)

RESOLUTION = 1e-11  # of the response's variance: a smaller residual is rounding
_COLLINEAR = 1e-9
_SPARE_SLOTS = 4
_WORK_ROWS = 5


@compiled_step
def _load(columns: Floats, gram: Floats, cached: Ints, support: Ints) -> None:
    """Have the Gram matrix's rows for `support` in `gram`, which is emptied when full."""
    used = -1
    for column in support:
        if cached[column] >= 0:
            continue
        if used < 0:
            for row in cached:
                used = max(used, row)
            used += 1
        if used == len(gram):
            for other in range(len(cached)):
                cached[other] = -1
            break
        _fill(columns, gram, cached, column, used)
        used += 1
    else:
        return
    for place in range(len(support)):
        _fill(columns, gram, cached, support[place], place)


@compiled_step
def _fill(columns: Floats, gram: Floats, cached: Ints, column: int, row: int) -> None:
    for other in range(len(columns)):
        total = 0.0
        for k in range(columns.shape[1]):
            total += columns[other, k] * columns[column, k]
        gram[row, other] = total
    cached[column] = row


@compiled_step
def _evidence(
    residuals: tuple[float, float, float],
    sizes: tuple[int, int],
    intercept: float,
    leverage: float,
    settings: Floats,
) -> float:
    """`residuals` are those left by the fixed columns, then the free ones, then all."""
    freedom = settings[ROWS] - 1 - settings[FIXED]
    left = max(residuals[2], 0.0) + RESOLUTION
    noise, volume = left / (freedom - sizes[0] - sizes[1]), 1.0
    for block in range(2):
        explained = max(residuals[block] - residuals[block + 1], 0.0)
        slab = max(explained / (max(sizes[block], 1) * noise), settings[LEAST_SLAB])
        left += explained / slab
        volume *= np.sqrt(np.sqrt(slab)) ** sizes[block]
    score: float = -2 * np.log(volume) - 0.5 * freedom * np.log(left)
    # Savage and Dickey's ratio, against a slab as wide as the response.
    variance = noise * leverage
    if intercept**2 < 40 * variance:
        score += np.log(1 + np.exp(-0.5 * intercept**2 / variance) / np.sqrt(variance * settings[ROWS]))
    return score


@compiled
def screen(
    columns: Floats,
    gram: Floats,
    links: Ints,
    numbers: Floats,
    group_cost: Floats,
    count_cost: Floats,
    settings: Floats,
    support: Ints,
    scores: Floats,
) -> float:
    """The log posterior of `support`. Each column's entry in `scores` gets that of the two together.

    `count_cost` goes by the number of groups in the support, leaving out those that cost nothing.
    """
    count, size, fixed = len(columns), len(support), int(settings[FIXED])
    _load(columns, gram, links[CACHED], support)
    work = np.empty((size + _WORK_ROWS, count))
    norm, product, mean, cost = work[size], work[size + 1], work[size + 2], work[size + 3]
    for column in range(count):
        norm[column], product[column] = 1.0, numbers[PRODUCT, column]
        mean[column], cost[column] = numbers[MEAN, column], numbers[COST, column]
        scores[column] = -np.inf
    null, residual, intercept, leverage = 1.0, 1.0, settings[RESPONSE_MEAN], 1 / settings[ROWS]
    unpaid, paid, groups = group_cost.copy(), 0.0, 0

    order, free = support.copy(), fixed
    for place in range(fixed, size):
        if group_cost[links[GROUP, order[place]]] == group_cost[links[PARTNER, order[place]]] == 0:
            order[place], order[free] = order[free], order[place]
            free += 1
    alone, middle = work[size + 4], 1.0

    for place in range(size + 1):
        if place == free:
            middle = residual
            for column in range(count):
                alone[column] = product[column] ** 2 / max(norm[column], _COLLINEAR)
        if place == size:
            break
        chosen = order[place]
        if norm[chosen] < _COLLINEAR / 2:
            return -np.inf
        scale = 1 / np.sqrt(norm[chosen])
        row, known = work[place], gram[links[CACHED, chosen]]
        for column in range(count):
            row[column] = known[column] * scale
        for before in range(place):
            other = work[before]
            share = other[chosen] * scale
            for column in range(count):
                row[column] -= share * other[column]
        fitted, moved = product[chosen] * scale, mean[chosen] * scale
        for column in range(count):
            norm[column] -= row[column] ** 2
            product[column] -= row[column] * fitted
            mean[column] -= row[column] * moved
        residual, intercept, leverage = residual - fitted**2, intercept - fitted * moved, leverage + moved**2
        if place < fixed:
            null = residual
        paid += cost[chosen]
        for kind in (GROUP, PARTNER):
            paid += unpaid[links[kind, chosen]]
            groups += unpaid[links[kind, chosen]] != 0
            unpaid[links[kind, chosen]] = 0.0
        if links[LATER, chosen] >= 0:
            cost[links[LATER, chosen]] -= numbers[SAVING, links[LATER, chosen]]
        if links[EARLIER, chosen] >= 0:
            cost[links[EARLIER, chosen]] -= numbers[SAVING, chosen]

    last = len(count_cost) - 1
    if size > settings[MOST]:
        return -np.inf
    for column in range(count if size < settings[MOST] else 0):
        one, other = unpaid[links[GROUP, column]], unpaid[links[PARTNER, column]]
        other = other if links[PARTNER, column] != links[GROUP, column] else 0.0
        price = cost[column] + one + other + count_cost[min(groups + (one != 0) + (other != 0), last)]
        if norm[column] > _COLLINEAR and price < np.inf:
            weight = product[column] / norm[column]
            own = group_cost[links[GROUP, column]] == group_cost[links[PARTNER, column]] == 0
            scores[column] = (-paid - price) + _evidence(
                (null, middle - own * alone[column], residual - weight * product[column]),
                (free - fixed + own, size - free + 1 - own),
                intercept - weight * mean[column],
                leverage + mean[column] ** 2 / norm[column],
                settings,
            )
    return (
        _evidence((null, middle, residual), (free - fixed, size - free), intercept, leverage, settings)
        - paid
        - count_cost[min(groups, last)]
    )


@compiled
def sample(
    columns: Floats,
    gram: Floats,
    links: Ints,
    numbers: Floats,
    group_cost: Floats,
    count_cost: Floats,
    settings: Floats,
    start: Ints,
    draws: Floats,
) -> tuple[Floats, Ints]:
    """Each group's probability, and the best support met, by Gibbs sampling from `start`.

    A support fills some of a row of slots. A step draws one slot's column, or none, from all columns at once.
    `draws` are uniform, (sweeps, at least len(start) + 4).
    """
    count, fixed, groups = len(columns), int(settings[FIXED]), len(group_cost)
    slots = np.full(len(start) + _SPARE_SLOTS, -1)
    for slot in range(len(start)):
        slots[slot] = start[slot]
    rest, weights = slots.copy(), np.empty(count)
    present, absent, drawn, held = np.zeros(groups), np.zeros(groups), np.zeros(groups), np.zeros(groups)
    best, best_score, current, size, empty, total = start, -np.inf, False, 0, 0.0, 0.0
    for sweep in range(len(draws)):
        for slot in range(fixed, len(slots)):
            if slots[slot] >= 0 or not current:
                slots[slot], size = -1, 0
                for group in range(groups):
                    drawn[group] = held[group] = 0.0
                for column in slots:
                    if column >= 0:
                        rest[size] = column
                        size += 1
                        _credit(held, links, column, 1.0)
                own = screen(
                    columns, gram, links, numbers, group_cost, count_cost, settings, rest[:size], weights
                )
                top = own
                for column in range(count):
                    top = max(top, weights[column])
                    if weights[column] > best_score:
                        rest[size] = column
                        best, best_score = rest[: size + 1].copy(), weights[column]
                total = empty = np.exp(own - top) * (len(slots) - size)
                for column in range(count):
                    weights[column] = np.exp(weights[column] - top)
                    total += weights[column]
                    _credit(drawn, links, column, weights[column])
            for group in range(groups):
                present[group] += drawn[group] / total / (1 + held[group])
                if not held[group]:
                    absent[group] += max(1 - drawn[group] / total, 0.0) / (len(slots) - fixed)
            left, current = draws[sweep, slot] * total - empty, True
            for column in range(count if left >= 0 else 0):
                left -= weights[column]
                if left < 0:
                    slots[slot], current = column, False
                    break
    for group in range(groups):
        present[group] /= present[group] + absent[group]
    return present, best


@compiled_step
def _credit(groups: Floats, links: Ints, column: int, amount: float) -> None:
    groups[links[GROUP, column]] += amount
    if links[PARTNER, column] != links[GROUP, column]:
        groups[links[PARTNER, column]] += amount
