"""Keeping each finished run on disk until the sweep's own file is written."""

import dataclasses
import json
import zlib
from contextlib import suppress
from pathlib import Path

from mfgfl.errors import InputError
from mfgfl.output import require_result_path, require_writable
from mfgfl.results.loading import load
from mfgfl.results.sweep import Sweep
from mfgfl.results.sweep_runs import Outcome


class Journal:
    """A checksummed line of JSON for each run, beside the output, which stays as it was until the sweep ends."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.path = output.with_name(output.name + ".mfgfl-journal")
        require_result_path(self.output)
        require_writable(self.path)

    def earlier_outcomes(self) -> dict[str, Outcome]:
        """The saved runs by identity. One that left no summary is left out, since its cause may have passed."""
        outcomes: list[Outcome] = []
        with suppress(InputError):  # There is no file, or it holds no result to take from.
            if isinstance(earlier := load(self.output), Sweep):
                outcomes += earlier.outcomes
        for line in self._lines():
            checksum, _, record = line.partition(b" ")
            if record and checksum == _checksum(record):
                outcomes.append(Outcome(**json.loads(record)))
        return {outcome.identity: outcome for outcome in outcomes if outcome.summary}

    def add(self, outcome: Outcome) -> None:
        record = json.dumps(dataclasses.asdict(outcome)).encode()
        try:
            with self.path.open("ab") as stream:
                # The line break comes first, to end a line that a kill cut short.
                stream.write(b"\n" + _checksum(record) + b" " + record)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from None

    def close_with(self, sweep: Sweep) -> None:
        sweep.save(self.output)
        self.path.unlink(missing_ok=True)

    def _lines(self) -> list[bytes]:
        try:
            return self.path.read_bytes().splitlines() if self.path.exists() else []
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None


def _checksum(record: bytes) -> bytes:
    return b"%08x" % zlib.crc32(record)
