"""`topowatch report`, as a user runs it."""

import re

import numpy as np
import pytest
from click.testing import CliRunner
from markupsafe import Markup

from topowatch_daemon.cli.main import main

ODD = "<img src=x>&amp;{{7*7}}"


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


def words(html, section):
    return Markup(re.search(f'<section id="{section}">.*?</section>', html, re.S)[0]).striptags()


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("--output r.html", "FILE... with --model, or --state-dir"),
        ("in.html --state-dir . --output r.html", "one source"),
        ("in.html --output r.html", "--model"),
        ("in.html --model sine --output r.pdf", "end it in .html"),
        ("in.html --model sine --output in.html", "would overwrite the input"),
        ("--state-dir . --time-format %s --output r.html", "leave --time-format out"),
        ("--state-dir . --output r.html", "has no journal"),
    ],
)
def test_a_mistake_is_refused_with_its_fix_and_nothing_is_written(arguments, fix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.html").write_text("kept")
    result = report(*arguments.split())
    assert result.exit_code == 2 and fix in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_report_needs_nothing_else_and_names_stay_text(tmp_path):
    nodes, rng = [ODD, *"bcde"], np.random.default_rng(0)
    weight = 10 * (np.eye(5, k=1) + np.eye(5, k=-1))
    rows = ["t,node,angle_rad,p_pu"]
    for t in range(120):
        weight[0, 1] = weight[1, 0] = 10 * (t < 60)
        angle = rng.normal(0, 0.3, 5)
        power = (weight * np.sin(angle[:, None] - angle)).sum(axis=1) + rng.normal(0, 0.05, 5)
        rows += [f"{t},{node},{a},{p}" for node, a, p in zip(nodes, angle, power, strict=True)]
    (recording := tmp_path / "<b>.csv").write_text("\n".join(rows))

    result = report(recording, "--model", "sine", "--output", output := tmp_path / "incident.html")
    assert result.exit_code == 0, result.output
    html = output.read_text()
    assert ODD in words(html, "changes") and "opened" in words(html, "timeline")
    assert re.findall(r'<(?:img src="?.{5}|script|link|button)|https?:|<b>\.csv', html) == ['<img src="data:']


@pytest.mark.slow
def test_a_grids_report_has_the_dispute_and_a_plot_for_each_claim(shared_cases, tmp_path):
    recording = shared_cases / "scada-only" / "readings.csv.gz"
    result = report(recording, "--model", "ac", "--network", "ieee118", "--output", tmp_path / "r.html")
    assert result.exit_code == 0, result.output
    html = (tmp_path / "r.html").read_text()
    assert sorted(re.findall(r"branch (\d+)", words(html, "changes"))) == ["17", "49"]
    assert "Branch 17 is open, but" in words(html, "disputes")
    claims = re.findall("<article.*?</article>", html, re.S)
    assert len(claims) >= 3 and all("<svg" in claim and "as likely as" in claim for claim in claims)
