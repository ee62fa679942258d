"""HTML from the templates. Every value is escaped, so no name from a feed or a file can become markup."""

from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from topowatch_daemon.web import wording
from topowatch_daemon.web.situation import Situation, by_reason, candidates, claim_key

PAGE = Path(__file__).with_name("page")

_templates = Environment(
    loader=FileSystemLoader([PAGE.with_name("templates"), PAGE]),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"SIGNS": wording.SIGNS, "UNDONE": wording.UNDONE}
_templates.filters |= {
    function.__name__: function
    for function in (
        *(wording.count, wording.fixed, wording.number, wording.odds, wording.percent, wording.reason),
        *(by_reason, candidates, claim_key),
    )
}


def render(template: str, situation: Situation, now: float | None, **values: Any) -> str:
    """With `now` it is for the live page, which has buttons. Without, it is for a record."""
    shared = {
        "situation": situation,
        "estimate": situation.estimate,
        "live": now is not None,
        "moment": partial(wording.moment, now=now),
    }
    return _templates.get_template(template).render(shared | values).strip()
