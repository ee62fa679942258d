import pytest

from topowatch.formats.recordings.reader import open_recordings


@pytest.fixture(scope="session")
def read_recording():
    def whole(sources, options, **keywords):
        return open_recordings(sources, options, **keywords)[""].select(slice(None))

    return whole
