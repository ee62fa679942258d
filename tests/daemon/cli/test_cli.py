import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from topowatch_daemon.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner(env={"OMP_NUM_THREADS": "1"}).invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def game(cli, tmp_path):
    cli("simulate ultimatum --nodes 12 --frames 60 --output game.csv --truth truth.json")
    return tmp_path / "game.csv"


def pairs(document):
    return {frozenset((edge["source"], edge["target"])) for edge in document["edges"]}


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "topowatch_daemon", "serve", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded and not loaded & {"numpy", "asyncio", "rich"}
    assert "--ask-rate" in result.stdout


def test_version(cli):
    assert cli("--version").stdout == f"topowatch {version('topowatch')}\n"


def test_infer_finds_what_simulate_wrote(cli, game, tmp_path):
    estimate = json.loads(cli("infer game.csv --model ultimatum --json --output estimate.json").stdout)
    assert pairs(estimate) == pairs(json.loads((tmp_path / "truth.json").read_text()))
    assert json.loads((tmp_path / "estimate.json").read_text()) == estimate
    assert "21 edges among 12 nodes, from 60 frames" in cli("infer game.csv --model ultimatum").stdout


def test_span_and_budget(cli, game):
    span = "--from 10 --until 1970-01-01T00:00:49"
    line = f"infer game.csv --model ultimatum --json {span} --budget 2 --heartbeat 0"
    estimate = json.loads(cli(line).stdout)
    assert (estimate["frames"], estimate["t"], len(estimate["interrogated"])) == (40, 49, 2)


def test_one_estimate_for_each_group(cli, game):
    _, *rows = game.read_text().splitlines()
    grouped = [f"{row},{'early' if index < 12 * 40 else 'late'}" for index, row in enumerate(rows)]
    game.write_text("\n".join(["round,player,offer,accept,payoff,part", *grouped]))
    line = "infer game.csv --model ultimatum --columns t=round,node=player --by part"
    estimates = json.loads(cli(f"{line} --json").stdout)
    assert {part: estimate["frames"] for part, estimate in estimates.items()} == {"early": 40, "late": 20}
    assert "part late" in cli(line).stdout


def test_events_and_changes_are_shown(cli):
    cli("simulate ultimatum --nodes 12 --frames 160 --change-at 100 --cut 1 --add 0 --output cut.csv")
    (event,) = map(json.loads, cli("infer cut.csv --model ultimatum --events").stdout.splitlines())
    assert (event["type"], event["kind"]) == ("change", "opened")
    assert "opened" in cli("infer cut.csv --model ultimatum").stdout


def test_the_table_shows_ids_as_text(cli, game):
    game.write_text(game.read_text().replace(",0,", ",[/red]:smile:,").replace(",1,", ",a\x1b[2Jb,"))
    shown = cli("infer game.csv --model ultimatum").stdout
    assert "[/red]:smile:" in shown and "a\\x1b[2Jb" in shown


def test_the_table_shows_warnings(cli, game):
    line = "infer game.csv --model ultimatum --until 1"
    warnings = json.loads(cli(f"{line} --json").stdout)["warnings"]
    assert warnings and all(warning["message"] in cli(line).stdout for warning in warnings)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("infer absent.csv --model sine", "absent.csv"),
        ("infer game.csv --model sine", "angle_rad"),
        ("infer game.csv --model ultimatum --payoffs 1,2;3,4", "does not fit"),
        ("infer game.csv --model ultimatum --json --events", "standard output"),
        ("infer game.csv --model ultimatum --from noon", "not a time"),
        ("infer game.csv --model ultimatum --output game.csv", "overwrite"),
        ("infer game.csv --model ultimatum --output absent/estimate.json", "cannot write"),
        ("simulate sine", "either --broker URL or --output FILE"),
        ("simulate sine --output x.csv --nodes 100", "no IEEE case"),
        ("simulate sine --output x.csv --noise nan", "not a finite number"),
        ("simulate sine --output x.csv --change-at 900", "would not be seen"),
        ("simulate sine --broker BROKER", "cannot use the broker"),
        ("acknowledge --broker BROKER", "or --all"),
        ("acknowledge --all --broker BROKER", "cannot use the broker"),
        ("record --output x.csv", "either --broker URL or --state-dir DIR"),
        ("record --output game.csv --broker BROKER", "--overwrite"),
        ("record --output x.xlsx --broker BROKER", "cannot tell a format"),
        ("record --output absent/x.csv --broker BROKER", "no folder"),
        ("record --output x.csv --broker BROKER", "cannot use the broker"),
        ("record --output x.csv --state-dir .", "no journal"),
        ("replay game.csv --model sine --broker BROKER", "angle_rad"),
        ("replay game.csv --model ultimatum --broker BROKER --metered 1", "does not fit"),
        ("replay game.csv --model ultimatum --broker BROKER", "cannot use the broker"),
        ("serve --model sine --broker BROKER --villas lab/+", "--channels"),
        ("serve --model sine --broker nonsense", "mqtt://HOST:PORT"),
        ("serve --model sine --broker mqtt://me:secret@", "TOPOWATCH_PASSWORD"),
        ("serve --model sine --broker BROKER --name a/b", "cannot be a name"),
        ("serve --model sine --broker BROKER --ca-file game.csv", "use mqtts://"),
        ("serve --model sine --broker BROKER --strategy paper", "paper"),
        ("serve --model sine --broker BROKER --ask absent.txt", "absent.txt"),
        ("serve --model sine --broker BROKER --ask-rate 0", "above 0"),
        ("serve --model sine --broker BROKER --http 9470", "HOST:PORT"),
        ("serve --model sine --broker BROKER --http TAKEN", "cannot listen"),
        ("demo --http TAKEN", "cannot listen"),
    ],
)
def test_bad_input_gets_one_message(cli, game, line, cause):
    with socket.socket() as deaf, socket.create_server(("127.0.0.1", 0)) as taken:
        deaf.bind(("127.0.0.1", 0))  # ours, and refuses connections
        line = line.replace("BROKER", f"mqtt://127.0.0.1:{deaf.getsockname()[1]}")
        result = cli(line.replace("TAKEN", f"127.0.0.1:{taken.getsockname()[1]}"), status=2)
    assert cause in result.stderr and "secret" not in result.stderr
    assert result.stderr.count("Error:") == 1 and result.stdout == ""
