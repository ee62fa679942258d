"""docs/python.md, run as it is written."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
RECORDING, STREAM, GRID, OWN_MODEL = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_a_recording_a_stream_and_a_model_of_ones_own(capsys):
    exec(RECORDING + STREAM + OWN_MODEL, {})
    printed = capsys.readouterr().out
    assert 30 < int(re.search(r"(\d+) nodes asked", printed)[1]) < 90 and "60 links" in printed


@pytest.mark.slow
def test_a_grid(capsys):
    exec(RECORDING + GRID, {})
    printed = capsys.readouterr().out
    assert "3 opened as planned" in printed and "'v_mag_pu'" in printed
