"""A feed's messages, recorded without being told their model."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from topowatch.errors import InputError
from topowatch.frames import as_id
from topowatch.models import MODELS, Model
from topowatch_daemon.mqtt.decoding import Decoder, as_object
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.recording.frame_writer import GRID_FIELDS, STATES, Recorder

MAX_CAUSES = 20
_VOTES = 5  # messages that choose the model
_MAX_UNDECIDED = 10_000  # messages
_MAX_ACTIONS = 1000


class MessageWriter:
    def __init__(self, output: Path, model: str | None) -> None:
        self.messages: list[Message] = []  # not yet written
        self.recorder: Recorder | None = None  # until the model is known
        self.refused: Counter[str] = Counter()
        self._output, self._model = output, model

    def write(self, *, last: bool = False) -> None:
        self._model = self._model or self._choose_model(last)
        if not self._model:
            return
        if self.recorder is None:
            self.recorder = Recorder(self._output, MODELS[self._model].spellings)
            self._decoder = Decoder(self.recorder.options)
        messages, self.messages = self.messages, []
        for message in messages:
            try:
                self._deliver(message, self.recorder)
            except InputError as error:
                known = len(self.refused) < MAX_CAUSES or str(error) in self.refused
                self.refused[str(error) if known else "other malformed messages"] += 1
        self.recorder.flush()

    def close(self) -> None:
        try:
            self.write(last=True)
        finally:
            if self.recorder:
                self.recorder.close()

    def _choose_model(self, last: bool) -> str | None:
        """One stray message must not decide."""
        votes: Counter[str] = Counter()
        for message in self.messages:
            with suppress(InputError):
                body = as_object(message)[1]
                votes.update(name for name, model in MODELS.items() if _is_of(model, body))
        if last or len(self.messages) > _MAX_UNDECIDED or max(votes.values(), default=0) >= _VOTES:
            if votes:
                return votes.most_common(1)[0][0]
            self.refused.update("no message holds a model's state; give --model" for _ in self.messages)
            self.messages.clear()
        return None

    def _deliver(self, message: Message, recorder: Recorder) -> None:
        if recorder.options.actions:
            message = self._with_named_actions(message, recorder)
        if message.kind == "reply":
            recorder.reply(*as_object(message))
        else:
            for frames in self._decoder.readings(message):
                recorder.take(frames)

    def _with_named_actions(self, message: Message, recorder: Recorder) -> Message:
        """A feed shows its actions only as it goes. A number is written as it came, like a name."""
        body, known = as_object(message)[1], recorder.options.actions
        given = body.get("action")
        names = list(map(_action_name, given if isinstance(given, list) else [given]))
        actions = tuple(dict.fromkeys([*known, *filter(None, names)]))
        if len(actions) > _MAX_ACTIONS:
            raise InputError(f"there are over {_MAX_ACTIONS:,} actions; send each action's name, or its row")
        if actions != known:
            recorder.options = replace(recorder.options, actions=actions)
            self._decoder = Decoder(recorder.options)
        if given is not None:
            body["action"] = names if isinstance(given, list) else names[0]
        return message._replace(payload=msgspec.json.encode(body))


def _is_of(model: Model, body: dict[str, Any]) -> bool:
    """Each model's state has names of its own. An RTU may send no state, but only a grid has its fields."""
    if model.electrical:
        return bool(body.get("branches") or GRID_FIELDS & body.keys())
    return bool(STATES & model.spellings.keys() & body.keys())


def _action_name(cell: Any) -> str | None:
    if cell in (None, ""):
        return None
    return as_id(int(cell) if isinstance(cell, float) and cell.is_integer() else cell, "action")
