"""What each model's nodes report."""

from dataclasses import dataclass
from functools import cached_property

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

    @property
    def fields(self) -> tuple[str, ...]:
        return self.state + self.response + self.optional

    @property
    def required(self) -> tuple[str, ...]:
        """The fields that a recording cannot do without."""
        return self.state if self.electrical else self.state + self.response

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Every accepted field name, and the field that it stands for."""
        degrees = {name.removesuffix("_rad") + "_deg": name for name in self.fields if name.endswith("_rad")}
        physical = {other: name for name, other in _PHYSICAL.items()} if self.electrical else {}
        return {name: name for name in self.fields} | degrees | physical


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
        Model("sine", state=("angle_rad",), response=("p_pu",), options=("prior",)),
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


def find_model(name: str) -> Model:
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose one of {', '.join(MODELS)}")
    return MODELS[name]
