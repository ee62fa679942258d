"""The file of planned outages, read again whenever it changes."""

import logging
from pathlib import Path

from topowatch.errors import InputError
from topowatch.options import Options, PlannedOutage
from topowatch.parsing import parse_options

log = logging.getLogger(__name__)


class PlanFile:
    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._options = path, options
        self._seen: bytes | str | None = None  # its content at the last look
        self._read: bytes | str | None = None  # and when it was last parsed
        self.outages, self.unreadable = options.planned, False

    def reload(self) -> tuple[PlannedOutage, ...] | None:
        """The outages, if they have changed. A file that cannot be used leaves them as they were."""
        before, self._seen = self._seen, self._content()
        if self._seen != before or self._seen == self._read:  # it may be half written
            return None
        self._read, options = self._seen, self._options
        try:
            outages = parse_options(options.model, network=options.network, planned=self._path).planned
        except InputError as error:
            log.warning("%s. The planned outages stay as they were", error)
            self.unreadable = True
            return None
        was, self.outages, self.unreadable = self.outages, outages, False
        if outages == was:
            return None
        log.info("%s now has %d planned outages", self._path, len(outages))
        return outages

    def _content(self) -> bytes | str:
        try:
            return self._path.read_bytes()
        except OSError as error:
            return str(error)
