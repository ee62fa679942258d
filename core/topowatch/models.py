"""What each model's nodes report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from topowatch.errors import InputError

# Units that a network model's bases turn into per unit.
_PHYSICAL = {"v_mag_pu": "v_mag_kv", "i_mag_pu": "i_mag_a", "p_pu": "p_mw", "q_pu": "q_mvar"}


@dataclass(frozen=True)
class Model:
    name: str
    state: tuple[str, ...]  # cheap, and streams
    response: tuple[str, ...]  # costly, and may come only on request
    options: tuple[str, ...] = ()  # those that only some models take
    methods: tuple[str, ...] = ("auto", "ep")
    optional: tuple[str, ...] = ()  # neither state nor response, and most recordings lack them
    directed: bool = False
    electrical: bool = False  # it has readings per branch, and nodes that are dark until asked
    weighted: bool = False  # its links have weights, which a network's can be compared with
    state_suffices: bool = False  # links can be told with no response at all

    @property
    def fields(self) -> tuple[str, ...]:
        return self.state + self.response + self.optional

    @property
    def required(self) -> tuple[str, ...]:
        """The fields that a recording cannot do without."""
        return self.state if self.electrical or self.state_suffices else self.state + self.response

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Every accepted field name, and the field that it stands for."""
        degrees = {name.removesuffix("_rad") + "_deg": name for name in self.fields if name.endswith("_rad")}
        physical = {other: name for name, other in _PHYSICAL.items()} if self.electrical else {}
        return {name: name for name in self.fields} | degrees | physical


Interaction = Callable[[Mapping[str, Any], Mapping[str, Any]], Any]
_KEYS = ("t", "node", "nodes", "branch", "branches", "device", "devices", "series", "id")


@dataclass(frozen=True, init=False)
class Pairwise(Model):
    """A model of your own: response_i = sum over neighbours j of w_ij interaction(state_i, state_j) + noise.

    `interaction(own, other)` gets two mappings from the names in `state` to arrays of one shape, and returns
    an array of that shape, element by element. With `equal_weights` all links weigh the same, as in a game.
    """

    interaction: Interaction | None = None

    def __init__(
        self,
        *,
        state: str | Sequence[str],
        response: str,
        interaction: Interaction,
        equal_weights: bool = False,
    ) -> None:
        states = tuple(state) if isinstance(state, Sequence) and not isinstance(state, str) else (state,)
        names = (*states, response)
        if not states or not all(isinstance(name, str) and name for name in names):
            raise InputError('state and response name fields; give them like state=["x"], response="y"')
        for name in names:
            if name in _KEYS or names.count(name) > 1:
                raise InputError(f"the name {name!r} is taken; give each field a name of its own")
        if not callable(interaction):
            raise InputError(f"interaction is {interaction!r}; give a function of (own, other)")
        super().__init__("pairwise", states, (response,), options=("prior",), weighted=not equal_weights)
        object.__setattr__(self, "interaction", interaction)


MODELS = {
    model.name: model
    for model in (
        Model(
            "ac",
            state=("v_mag_pu", "v_ang_rad"),
            response=("i_mag_pu", "i_ang_rad", "p_pu", "q_pu"),
            optional=("closed",),
            options=("planned",),
            methods=("auto",),
            electrical=True,
        ),
        Model(
            "sine",
            state=("angle_rad",),
            response=("p_pu",),
            options=("prior",),
            weighted=True,
            state_suffices=True,
        ),
        Model("ultimatum", state=("offer", "accept"), response=("payoff",), options=("prior",)),
        Model(
            "matrix-game", state=("action",), response=("payoff",), options=("payoffs", "actions", "prior")
        ),
        Model(
            "narx",
            state=("value",),
            response=(),
            optional=("held",),
            options=("lags", "basis", "inputs", "sources", "prior"),
            methods=("auto", "sgsbl", "sbl", "gsbl"),
            directed=True,
        ),
    )
}


def find_model(name: str | Model) -> Model:
    if isinstance(name, Model):
        return name
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose one of {', '.join(MODELS)}")
    return MODELS[name]
