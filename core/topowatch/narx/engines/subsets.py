"""The posterior over subsets of grouped regression columns, with coefficients and noise integrated out.

The slab is Zellner's, with one scale fitted for the groups that cost nothing and one for the rest. Columns
and response are centred and of unit norm, and the intercept has a spike at zero too. The first `FIXED`
columns of a support are in every model.
"""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.narx.engines.projection import dot

# `columns`, `gram`, `links`, `numbers`, `group_cost`, `count_cost` and `settings`.
Problem = tuple[Floats, Floats, Ints, Floats, Floats, Floats, Floats]
# Rows of `numbers`: a column's product with the response, its mean, and the log prior odds against it.
PRODUCT, MEAN, COST, SAVING = range(4)
# Rows of `links`. A column belongs to one or two groups, and costs SAVING less while EARLIER is in.
GROUP, PARTNER, EARLIER, LATER, CACHED = range(5)
# Entries of `settings`.
ROWS, RESPONSE_MEAN, FIXED, MOST, LEAST_SLAB = range(5)

RESOLUTION = 1e-11  # of the response's variance: a smaller residual is rounding
_COLLINEAR = 1e-9
_NO_INTERCEPT = 40.0  # a squared standard score beyond which the intercept's spike has no weight
_HOPELESS = -4.0  # log odds
_ROUNDING = 1e-14  # grows with the coefficients, and counts against the fit so that it cannot pass for one
# Rows of the work array, after PRODUCT, MEAN and COST.
_NORM, _ERROR, _ALONE, _FACTOR = range(3, 7)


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
        gram[row, other] = dot(columns[other], columns[column])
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
    if intercept**2 < _NO_INTERCEPT * variance:
        score += np.log(1 + np.exp(-0.5 * intercept**2 / variance) / np.sqrt(variance * settings[ROWS]))
    return score


@compiled_step
def _eliminate(work: Floats, place: int, chosen: int, known: Floats) -> None:
    """One step of Cholesky's factorisation, which takes `chosen` out of every column."""
    scale, row = 1 / np.sqrt(work[_NORM, chosen]), work[_FACTOR + place]
    for column in range(len(row)):
        row[column] = known[column] * scale
    for before in range(_FACTOR, _FACTOR + place):
        other = work[before]
        share = other[chosen] * scale
        for column in range(len(row)):
            row[column] -= share * other[column]
    fitted, moved = work[PRODUCT, chosen] * scale, work[MEAN, chosen] * scale
    error = work[_ERROR, chosen] * scale**2
    for column in range(len(row)):
        work[_NORM, column] -= row[column] ** 2
        work[PRODUCT, column] -= row[column] * fitted
        work[MEAN, column] -= row[column] * moved
        work[_ERROR, column] += row[column] ** 2 * error


@compiled
def screen(problem: Problem, support: Ints, scores: Floats) -> float:
    """The log posterior of `support`. Each column's entry in `scores` gets that of the two together.

    `count_cost` goes by the number of groups in the support, leaving out the free ones, which cost nothing.
    """
    columns, gram, links, numbers, group_cost, count_cost, settings = problem
    count, size, fixed = len(columns), len(support), int(settings[FIXED])
    work = np.empty((_FACTOR + size, count))
    product, mean, cost = work[PRODUCT], work[MEAN], work[COST]
    norm, error, alone = work[_NORM], work[_ERROR], work[_ALONE]
    for column in range(count):
        product[column], mean[column] = numbers[PRODUCT, column], numbers[MEAN, column]
        cost[column], norm[column], error[column] = numbers[COST, column], 1.0, _ROUNDING
        scores[column] = -np.inf
    if size > settings[MOST]:
        return -np.inf
    _load(columns, gram, links[CACHED], support)
    order, free = support.copy(), fixed
    for place in range(fixed, size):
        if group_cost[links[GROUP, order[place]]] == group_cost[links[PARTNER, order[place]]] == 0:
            order[place], order[free] = order[free], order[place]
            free += 1

    null = middle = residual = 1.0
    intercept, leverage = settings[RESPONSE_MEAN], 1 / settings[ROWS]
    unpaid, paid, groups = group_cost.copy(), 0.0, 0
    for place in range(size + 1):
        if place == fixed:
            null = residual
        if place == free:
            middle = residual
            for column in range(count):
                alone[column] = product[column] ** 2 / max(norm[column], _COLLINEAR)
        if place == size:
            break
        chosen = order[place]
        if not norm[chosen] > _COLLINEAR / 2 + error[chosen]:
            return -np.inf
        weight = product[chosen] / norm[chosen]
        residual -= weight * (product[chosen] - weight * error[chosen])
        intercept, leverage = intercept - weight * mean[chosen], leverage + mean[chosen] ** 2 / norm[chosen]
        _eliminate(work, place, chosen, gram[links[CACHED, chosen]])
        paid += cost[chosen]
        for kind in (GROUP, PARTNER):
            paid += unpaid[links[kind, chosen]]
            groups += unpaid[links[kind, chosen]] != 0
            unpaid[links[kind, chosen]] = 0.0
        if links[LATER, chosen] >= 0:
            cost[links[LATER, chosen]] -= numbers[SAVING, links[LATER, chosen]]
        if links[EARLIER, chosen] >= 0:
            cost[links[EARLIER, chosen]] -= numbers[SAVING, chosen]

    last, residuals = len(count_cost) - 1, (null, middle, residual)
    idle = _evidence(residuals, (free - fixed, size - free + 1), intercept, leverage, settings) - paid
    precision = (settings[ROWS] - size - 2) / (max(residual, 0.0) + RESOLUTION)
    offset = min(precision * intercept**2 / leverage, _NO_INTERCEPT) - 4
    for column in range(count if size < settings[MOST] else 0):
        one, other = unpaid[links[GROUP, column]], unpaid[links[PARTNER, column]]
        other = other if links[PARTNER, column] != links[GROUP, column] else 0.0
        price = cost[column] + one + other + count_cost[min(groups + (one != 0) + (other != 0), last)]
        if not (norm[column] > _COLLINEAR + error[column] and price < np.inf):
            continue
        weight = product[column] / norm[column]
        explained = weight * (product[column] - weight * error[column])
        level, lever = intercept - weight * mean[column], leverage + mean[column] ** 2 / norm[column]
        gain = precision * explained / 2
        if one and gain - cost[column] - one < _HOPELESS and precision * level**2 > offset * lever:
            scores[column] = idle + gain - price  # to first order, which spares most columns the logarithms
            continue
        own = group_cost[links[GROUP, column]] == group_cost[links[PARTNER, column]] == 0
        left = null, middle - own * alone[column], residual - explained
        sizes = free - fixed + own, size - free + 1 - own
        scores[column] = _evidence(left, sizes, level, lever, settings) - paid - price
    found = _evidence(residuals, (free - fixed, size - free), intercept, leverage, settings) - paid
    return float(found - count_cost[min(groups, last)])
