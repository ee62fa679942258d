import click
import pytest
from click.testing import CliRunner

from topowatch import InputError
from topowatch_daemon.cli.main import main

FILE = """\ufeff
broker = "mqtts://broker.example"
name = "north"
model = "ac"
network = "cases/grid.m"
ca_file = "ca.pem"
ask = "none"
ask-rate = 5
window = 200
quiet = true
"""


@pytest.fixture
def read(tmp_path):
    """The arguments that a command would get."""
    (tmp_path / "ca.pem").touch()

    def parse(line, text=FILE):
        (tmp_path / "topowatch.toml").write_text(text, encoding="utf-8")
        command, words = main, line.split()
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        return command.make_context(
            "", [*words, "--config", str(tmp_path / "topowatch.toml")], click.Context(main)
        ).params

    return parse


def test_the_file_gives_defaults_and_the_command_line_wins(read, tmp_path):
    wanted = {"url": "mqtts://broker.example", "name": "south", "model": "ac", "ask": "none", "ask_rate": 5.0}
    wanted |= {"window": 50, "quiet": True, "ca_file": tmp_path / "ca.pem"}
    wanted |= {"network": str(tmp_path / "cases" / "grid.m")}
    assert wanted.items() <= read("serve --window 50 --name south").items()


def test_only_paths_are_taken_from_the_files_folder(read, tmp_path):
    text = (
        'broker = "mqtt://b"\nmodel = "sine"\nnetwork = "ieee118"\nask = "buses"\nchannels = "/etc/map.csv"'
    )
    found = read("serve", text + '\npayoffs = [[50, -50], [100, 0]]\nactions = ["C", "D"]')
    assert (found["network"], found["ask"]) == ("ieee118", str(tmp_path / "buses"))
    assert (found["channels"], found["payoffs"], found["actions"]) == ("/etc/map.csv", "50,-50;100,0", "C,D")


def test_every_option_of_serve_is_a_key(read):
    for option in main.get_command(None, "serve").params:
        key = option.opts[0].removeprefix("--")
        if key != "config":
            with pytest.raises(InputError, match=f"{key}: .*wrong type"):
                read("serve", f"{key} = 12:00:00")


@pytest.mark.parametrize(
    "line",
    ["acknowledge --all", "record --output a.csv", "replay a.csv", "simulate sine", "bridge c37118 a.bin"],
)
def test_one_file_serves_every_command(read, line):
    found = read(line)
    assert (found["url"], found["name"]) == ("mqtts://broker.example", "north") and "window" not in found


@pytest.mark.parametrize(
    "line",
    ["simulate sine --output a.csv", "bridge c37118 a.bin --output a.csv", "record --state-dir . --output a"],
)
def test_the_command_line_can_choose_something_other_than_the_broker(read, line):
    assert read(line)["url"] is None


def test_record_takes_the_broker_where_the_file_has_both(read):
    assert read("record --output a.csv", FILE + 'state-dir = "."')["state_dir"] is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("windw = 5", "'windw'; did you mean 'window'?"),
        ("Model = 'ac'", "did you mean 'model'?"),
        ("password = 'secret'", "TOPOWATCH_PASSWORD"),
        ("password = secret", "line 1"),
        ("[serve]\npassword = 'secret'", "top level"),
        ("window = 2.5", "window: the value has the wrong type; give a whole number"),
        ("ask-rate = true", "ask-rate: the value has the wrong type"),
        ("quiet = 'no'", "quiet: the value has the wrong type"),
        ("model = 'dc'", "model: 'dc' is not one of"),
        ("ca-file = 'absent.pem'", "absent.pem' does not exist"),
        ("ask-rate = 1\nask_rate = 2", "one key"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    result = CliRunner(env={"OMP_NUM_THREADS": "1"}).invoke(main, ["serve", "--config", f"{tmp_path}/a.toml"])
    assert result.exit_code == 2 and result.stderr.count("Error:") == 1
    assert "a.toml" in result.stderr and cause in result.stderr and "secret" not in result.stderr
