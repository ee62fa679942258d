"""A simulated grid behind a PMU or a concentrator: `python -m topowatch_sim.pmu`."""

import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import click
import numpy as np

from topowatch.errors import InputError
from topowatch.formats.networks import read_network
from topowatch_sim.ac import AcScenario, Collapse, Open, simulate
from topowatch_sim.pmu_frames import Channel, Encoder, Reading, Station
from topowatch_sim.pmu_server import Server

_TURNS = {"A": 1.0, "B": np.exp(-2j * np.pi / 3), "C": np.exp(2j * np.pi / 3)}
_FULL_SCALE = 20_000  # the integer for a channel's largest value, which leaves room in a signed word


class Concentrator:
    """A station for each metered bus, with its voltage and the current in each of its circuits."""

    def __init__(
        self,
        scenario: AcScenario,
        *,
        id_code: int = 1,
        three_phase: bool = False,
        integer: bool = False,
        polar: bool = True,
    ) -> None:
        network = read_network(scenario.model.network)
        bases, fields = network.electrical, scenario.fields
        if bases is None or np.isnan(bases.base_kv).any():
            raise ValueError("the case gives some buses no base kV, which volts and amperes need")
        turns = _TURNS if three_phase else {"": 1.0}
        stations, self._phasors = [], []
        for bus in scenario.metered:
            volts = 1000 * bases.base_kv[network.node_index[bus]] / np.sqrt(3)
            amperes = 1e6 * bases.base_mva / (3 * volts)
            channels, phasors = [], []
            for column in np.flatnonzero(np.array(scenario.nodes) == bus):
                branch = scenario.branches[column]
                kind, name, base = ("i", f"LINE {branch}", amperes) if branch else ("v", "V", volts)
                size, angle = fields[f"{kind}_mag_pu"][:, column], fields[f"{kind}_ang_rad"][:, column]
                step = max(round(base * float(np.nanmax(size, initial=0)) / _FULL_SCALE, 5), 1e-5)
                for phase, turn in turns.items():
                    component = 4 + "ABC".index(phase) if phase else 1
                    channels.append(Channel(f"{name} {phase}".strip(), bool(branch), step, component))
                    phasors.append(base * size * np.exp(1j * angle) * turn)
            stations.append(Station(f"BUS {bus}", channels, integer, polar))
            self._phasors.append(np.column_stack(phasors))
        self.encoder, self._t = Encoder(stations, id_code, round(scenario.rate)), scenario.t

    def frames(self, start: int) -> Iterator[bytes]:
        """The data frames, from this Unix time."""
        for frame, t in enumerate(self._t.tolist()):
            yield self.encoder.data(start + t, [Reading(rows[frame].tolist()) for rows in self._phasors])


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("target")
@click.option("--network", metavar="CASE", default="ieee39", help="A bundled name or a network file.")
@click.option("--metered", metavar="A,B", help="The buses with a PMU.  [default: all]")
@click.option("--frames", type=click.IntRange(1, 100_000), default=1800)
@click.option("--rate", type=click.IntRange(1, 240), default=30, help="Frames a second.")
@click.option("--trip", metavar="BRANCH", multiple=True, help="Open this circuit halfway through.")
@click.option("--id-code", type=click.IntRange(0, 0xFFFF), default=1)
@click.option("--three-phase", is_flag=True, help="Send phases instead of positive sequence.")
@click.option("--integer", is_flag=True, help="Send 16-bit integers instead of floats.")
@click.option("--polar/--rectangular", default=True)
@click.option("--cfg-3", is_flag=True, help="Describe the stream by CFG-3 alone.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
def main(
    target: str,
    network: str,
    metered: str | None,
    frames: int,
    rate: int,
    trip: tuple[str, ...],
    id_code: int,
    cfg_3: bool,
    seed: int,
    **form: bool,
) -> None:
    """Act as an IEEE C37.118.2 device. TARGET is tcp://HOST:PORT, udp://HOST:PORT or a new file."""
    try:
        known = read_network(network)
        buses = [bus.strip() for bus in metered.split(",")] if metered else known.nodes
        if unknown := {*buses} - {*known.nodes} or {*trip} - {*known.branches}:
            raise ValueError(f"{network} has no bus or branch {min(unknown)!r}")
        events = [Open(frames // 2, branch) for branch in trip]
        scenario = simulate(
            network, seed=seed, frames=frames, events=events, metered=buses, rate=rate, response="circuits"
        )
        device, start = Concentrator(scenario, id_code=id_code, **form), int(time.time())
        describe = device.encoder.configuration_3 if cfg_3 else device.encoder.configuration
        _play(target, describe(start), device.frames(start), 1 / rate)
    except (InputError, ValueError, OSError, Collapse) as error:
        raise click.UsageError(str(error)) from None


def _play(target: str, configuration: bytes, frames: Iterator[bytes], period_s: float) -> None:
    if "://" not in target:
        with Path(target).open("xb") as file:
            file.writelines([configuration, *frames])
        return
    parts = urlsplit(target)
    if parts.scheme not in ("tcp", "udp") or parts.port is None:
        raise ValueError("TARGET is not an address; give tcp://HOST:PORT, udp://HOST:PORT or a file")
    address = parts.hostname or "127.0.0.1", parts.port
    with Server(parts.scheme, address, configuration, frames, period_s) as server:
        click.echo(f"Waiting for commands at {server.url}.", err=True)
        server.finished.wait()


if __name__ == "__main__":
    main()
