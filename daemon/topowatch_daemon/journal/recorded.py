"""The readings in a journal, for those who want the data rather than the daemon."""

from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from topowatch.errors import InputError
from topowatch.frames import Column, Frames, as_reply
from topowatch.options import Options
from topowatch.tracking.clock import Sample
from topowatch.tracking.intake import Intake
from topowatch.tracking.packing import unpack
from topowatch.tracking.window import Window
from topowatch_daemon.journal.database import FILE
from topowatch_daemon.journal.receipts import is_repeat
from topowatch_daemon.journal.setup import arguments
from topowatch_daemon.journal.store import Journal
from topowatch_daemon.mqtt.messages import READINGS, Decoder, Message


def read_recorded(state_dir: Path) -> tuple[Options, Frames]:
    """What a running or stopped daemon's journal holds: the checkpoint's window, and the input since.

    Returns the daemon's options (`.model` names the fields, and `.actions` a game's actions), and the frames
    in time order within each series, in the model's own units, with replies filled in. What the daemon would
    reject is left out. It changes nothing. With no journal, or an unusable one, it raises InputError.
    """
    state_dir = Path(state_dir)
    if not (state_dir / FILE).is_file():
        raise InputError(f"{state_dir} has no journal; give the --state-dir of a daemon that has run")
    with closing(Journal(state_dir, owner=False)) as journal:
        if (head := journal.head) is None:
            raise InputError(f"the journal in {state_dir} is still empty; try again once the daemon is up")
        options = Options.parse(**arguments(head["setup"]))
        recording, asked_after = _Recording(options, journal.checkpoint()), defaultdict[int, list[str]](list)
        for mark in journal.marks():
            asked_after[mark.after] += mark.asked or []
        for batch in journal.batches(head["position"], journal.last_input):
            for number, message in batch.after(head["position"]):
                recording.asked.update(asked_after.get(number - 1, ()))
                if not is_repeat(head["receipts"], message):
                    with suppress(InputError):
                        recording.take(message)
    return options, recording.frames()


class _Recording:
    """A tracker's intake, with a window that drops nothing and no estimator."""

    def __init__(self, options: Options, checkpoint: bytearray) -> None:
        saved, self._options, self._decoder = unpack(checkpoint), options, Decoder(options)
        self._window = Window(options)
        self._intake = Intake(self._window, on_gap=lambda _: None, on_reset=lambda: None)
        places = self._window.restore(saved["window"], [Column(*one) for one in saved["window"]["columns"]])
        self._intake.restore(saved["intake"], places, same_ids=True)
        self.asked = set(saved["requests"]["sent"])

    def take(self, message: Message) -> None:
        window = self._window
        if message.kind in READINGS:
            for frames in self._decoder.readings(message):
                if frames.columns:
                    self._intake.admit(Sample(frames.t.item(), frames.columns, frames.values[:, :, 0]))
        elif message.kind == "reply":
            node, body = self._decoder.parse(message)
            if node in self.asked:
                reply = as_reply(self._options, node, body)
                at = window.match(reply.t, self._intake.tolerance)
                for place, column in enumerate(window.locate(reply.columns).tolist()):
                    window.fill(column, slice(0), at[at >= 0], reply.values[:, place, at >= 0])

    def frames(self) -> Frames:
        held = self._window.view()
        heard = np.flatnonzero(~np.isnan(held.values).all(axis=(0, 2)))
        columns = tuple(held.columns[column] for column in heard.tolist())
        series = (held.series - held.series[:1]).astype(np.int64)
        return Frames(held.t.copy(), series, columns, held.values[:, heard])
