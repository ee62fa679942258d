"""What each model's nodes report."""

from dataclasses import dataclass

from topowatch.errors import InputError


@dataclass(frozen=True)
class Model:
    name: str
    state: tuple[str, ...]  # cheap, and streams
    response: tuple[str, ...]  # costly, and may come only on request
    options: tuple[str, ...] = ()  # those that only some models take

    @property
    def fields(self) -> tuple[str, ...]:
        return self.state + self.response

    @property
    def spellings(self) -> dict[str, str]:
        """Every accepted field name, and the field that it stands for."""
        degrees = {name.removesuffix("_rad") + "_deg": name for name in self.fields if name.endswith("_rad")}
        return {name: name for name in self.fields} | degrees


MODELS = {
    model.name: model
    for model in (
        Model("sine", state=("angle_rad",), response=("p_pu",)),
        Model("ultimatum", state=("offer", "accept"), response=("payoff",)),
        Model("matrix-game", state=("action",), response=("payoff",), options=("payoffs", "actions")),
    )
}


def find_model(name: str) -> Model:
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose one of {', '.join(MODELS)}")
    return MODELS[name]
