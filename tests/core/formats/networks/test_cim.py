"""CGMES and XIIDM, against pypowsybl's power flow."""

import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from topowatch import InputError
from topowatch.formats.networks import read_network

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is deprecated")

EXAMPLES = [
    "ieee118",
    "ieee300",
    "four_substations_node_breaker_network",
    "micro_grid_be_network",
    "micro_grid_nl_network",
    "metrix_tutorial_six_buses_network",
    "eurostag_tutorial_example1_with_tie_lines_and_areas",
]
GL = """<rdf:RDF xmlns:cim="http://iec.ch/TC57/CIM100#" xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
  xmlns:md="http://iec.ch/TC57/61970-552/ModelDescription/1#">
<md:FullModel rdf:about="urn:uuid:1"><md:Model.modelingAuthoritySet>http://svedala.sd/CGMES</md:Model.modelingAuthoritySet>
<md:Model.profile>http://iec.ch/TC57/ns/CIM/GeographicalLocation-EU/3.0</md:Model.profile></md:FullModel>
<cim:CoordinateSystem rdf:ID="_c"><cim:IdentifiedObject.name>WGS84</cim:IdentifiedObject.name>
<cim:CoordinateSystem.crsUrn>urn:ogc:def:crs:EPSG::4326</cim:CoordinateSystem.crsUrn></cim:CoordinateSystem>
<cim:Location rdf:ID="_l"><cim:Location.CoordinateSystem rdf:resource="#_c"/>
<cim:Location.PowerSystemResources rdf:resource="#_{}"/></cim:Location>
<cim:PositionPoint rdf:ID="_p"><cim:PositionPoint.Location rdf:resource="#_l"/>
<cim:PositionPoint.xPosition>18</cim:PositionPoint.xPosition>
<cim:PositionPoint.yPosition>60</cim:PositionPoint.yPosition></cim:PositionPoint></rdf:RDF>"""


@pytest.fixture
def powsybl():
    return pytest.importorskip("pypowsybl")


@pytest.fixture
def svedala(shared_data):
    return shared_data / "cgmes" / "svedala.zip"


def solve(powsybl, model):
    tolerances = {
        "newtonRaphsonConvEpsPerEq": "1e-8",
        "slackBusPMaxMismatch": "1e-4",
        "maxOuterLoopIterations": "200",
    }
    exact = powsybl.loadflow.Parameters(provider_parameters=tolerances)
    assert powsybl.loadflow.run_ac(model, exact)[0].status.name == "CONVERGED"


def terminals(model):
    """Each circuit end's branch, side, bus and power, in pypowsybl's solution."""
    for id, row in model.get_branches().query("type != 'TIE_LINE'").iterrows():
        yield from ((id, n - 1, row[f"bus{n}_id"], complex(row[f"p{n}"], row[f"q{n}"])) for n in (1, 2))
    for id, row in model.get_3_windings_transformers().iterrows():
        yield from ((f"{id}-{n}", 0, row[f"bus{n}_id"], complex(row[f"p{n}"], row[f"q{n}"])) for n in "123")
    for id, row in model.get_boundary_lines().iterrows():
        yield id, 0, row.bus_id, complex(row.p, row.q)


def parts(network, closed):
    ends, count = (network.source[closed], network.target[closed]), len(network.nodes)
    return connected_components(coo_array((np.ones(closed.sum()), ends), (count, count)), directed=False)[1]


def mismatch_mva(network, model):
    """The worst gap between pypowsybl's flows and those that our model gives at its voltages."""
    grid, buses, ends = network.electrical, model.get_buses(), np.c_[network.source, network.target]
    phasors = buses.v_mag * np.exp(1j * np.radians(buses.v_angle))
    bus = parts(network, grid.switch & network.in_service)
    voltage, theirs, flows = np.full(bus.max() + 1, np.nan, complex), {}, []
    for id, side, at, power in terminals(model):
        if at and np.isfinite(phasors[at]) and np.isfinite(power):
            node = ends[row := network.branch_index[id.strip()], side]
            assert theirs.setdefault(bus[node], at) == at
            voltage[bus[node]] = phasors[at] / grid.base_kv[node]
            flows += [(row, side, power)] * int(network.in_service[row])
    assert len(set(theirs.values())) == len(theirs)

    # At star points, boundaries and open ends, the voltage follows from our own model's injections.
    matrix, circuits = np.zeros((len(voltage),) * 2, complex), network.in_service & ~grid.switch
    at = bus[ends][circuits]
    np.add.at(matrix, (at[:, :, None], at[:, None]), grid.admittance[circuits])
    np.add.at(matrix, (bus, bus), grid.bus_shunt)
    injection = np.zeros(len(voltage), complex)
    np.add.at(injection, bus, grid.generation - grid.load)
    known = np.isfinite(voltage)
    hidden = ~known & matrix[:, known].any(axis=1)
    voltage[~known] = 1
    for _ in range(30):
        current = (injection / voltage).conj()[hidden] - matrix[hidden][:, known] @ voltage[known]
        voltage[hidden] = np.linalg.solve(matrix[hidden][:, hidden], current)
    across = voltage[bus[ends]]
    ours = across * np.einsum("bij,bj->bi", grid.admittance, across).conj() * 100
    balance = (voltage * (matrix @ voltage).conj() - injection) * 100
    free = np.isin(np.arange(len(voltage)), bus[grid.generators[:, 0].astype(int)])
    gaps = [abs(ours[row, side] - power) for row, side, power in flows]
    return max(*gaps, np.abs(balance[known & ~free]).max(initial=0))


@pytest.mark.extras
@pytest.mark.parametrize("name", EXAMPLES)
def test_xiidm_agrees_with_pypowsybl(powsybl, name, tmp_path):
    model = getattr(powsybl.network, f"create_{name}")()
    if name == "ieee118":
        model.update_lines(id="L1-2-1", connected2=False)
        model.update_loads(id="B3-L", connected=False)
    solve(powsybl, model)
    model.save(path := tmp_path / "grid.xiidm", "XIIDM")
    network = read_network(path)
    assert mismatch_mva(network, model) < 1e-3 and network.electrical.slack.sum() == 1
    model.per_unit = True
    assert read_network(model).electrical.series.sum() == pytest.approx(network.electrical.series.sum())
    assert model.per_unit
    for kind in ("vsc", "lcc") if name.startswith("four") else ():
        for id, row in getattr(model, f"get_{kind}_converter_stations")().iterrows():
            given = network.electrical.generation[network.node_index[id]]
            assert -given.real == pytest.approx(row.p) and (
                kind == "vsc" or -given.imag == pytest.approx(row.q)
            )
    if name == "ieee118":
        assert sorted(network.nodes) == sorted(f"B{number}" for number in range(1, 119))


@pytest.mark.extras
def test_cgmes_agrees_with_pypowsybl_and_keeps_every_breaker_and_busbar(powsybl, svedala):
    network, model = read_network(svedala), powsybl.network.load(svedala)
    solve(powsybl, model)
    assert mismatch_mva(network, model) < 1e-3
    switches, grid = model.get_switches(), network.electrical
    assert {*switches.index[switches.kind == "BREAKER"]} <= {*network.branches}
    assert {*switches.index} <= {*network.branches, *network.merged}
    assert {*model.get_busbar_sections().index} <= {*network.nodes} and len(network.nodes) < 600
    line = network.branch_names.index("CL15")
    assert grid.rating[line] == pytest.approx(3**0.5 * 400 * 1.53 / 100)
    assert np.nanmin(grid.setpoint) > 0.9 and np.nanmax(grid.setpoint) < 1.15


@pytest.mark.extras
def test_raw_substations_agree_with_pypowsybl(powsybl, tmp_path):
    model = powsybl.network.create_metrix_tutorial_six_buses_network()
    for link in model.get_hvdc_lines().index:
        model.update_hvdc_lines(id=link, target_p=0)
    solve(powsybl, model)
    model.save(path := tmp_path / "grid.raw", "PSS/E")
    network, model = read_network(path), powsybl.network.load(path)
    solve(powsybl, model)
    grid = network.electrical
    assert grid.switch.sum() >= (model.get_switches().kind == "BREAKER").sum() > 30
    kinds = np.where(grid.transformer, "T", "L")
    theirs = [f"{kind}-{id}" for kind, id in zip(kinds, network.branches, strict=True)]
    assert mismatch_mva(replace(network, branches=theirs), model) < 1e-3


@pytest.mark.extras
def test_cgmes_as_it_is_handed_round(powsybl, svedala, tmp_path):
    with zipfile.ZipFile(svedala) as whole:
        for name in whole.namelist():
            with zipfile.ZipFile(tmp_path / f"{name[:-4]}.ZIP", "w") as one:
                one.writestr(f"export/{name}", whole.read(name))
                one.writestr(f"__MACOSX/._{name}", b"\0")
    (tmp_path / "notes.txt").write_text("from the planners")
    assert (~read_network(tmp_path).in_service).sum() == (~read_network(svedala).in_service).sum() > 60
    next(tmp_path.glob("Common*")).unlink()
    with pytest.raises(InputError, match="boundary"):
        read_network(tmp_path)
    next(tmp_path.glob("*SSH*")).unlink()
    with pytest.raises(InputError, match="no SSH file"):
        read_network(tmp_path)


@pytest.mark.extras
def test_the_geographical_profile_gives_coordinates_and_the_loads_stay(powsybl, svedala, tmp_path):
    with zipfile.ZipFile(svedala) as whole:
        whole.extractall(tmp_path)
    substation = powsybl.network.load(svedala).get_substations().index[0]
    (tmp_path / "Svedala_GL_1.xml").write_text(GL.format(substation))
    network = read_network(tmp_path)
    placed = network.coordinates[np.isfinite(network.coordinates[:, 0])]
    assert len(placed) and np.allclose(placed, [18 * np.cos(np.radians(60)), 60])
    assert network.electrical.load.real.sum() > 80


@pytest.mark.extras
@pytest.mark.parametrize("name", ["cut.zip", "other.xml", "empty.xiidm"])
def test_what_pypowsybl_cannot_open(powsybl, name, tmp_path):
    (tmp_path / name).write_text("" if "empty" in name else "<a>PK</a>")
    with pytest.raises(InputError, match="cannot"):
        read_network(tmp_path / name)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypowsybl", None)
    (tmp_path / "grid.xiidm").touch()
    for given in (tmp_path, tmp_path / "grid.xiidm"):
        with pytest.raises(InputError, match=r"pip install '\.\[cim\]'"):
            read_network(given)
