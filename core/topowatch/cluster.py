"""A Dask cluster, as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version

from topowatch.errors import InputError

PATIENCE_S = 10


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise InputError("--scheduler needs Dask; install it with pip install 'topowatch[dask]'") from None
    try:
        client = distributed.Client(address, timeout=PATIENCE_S, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`, and give its address, "
            "like tcp://HOST:8786"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE_S)
        except TimeoutError:
            raise InputError(
                f"the scheduler at {address} has no workers; start some with `dask worker`"
            ) from None
        own = version("topowatch")
        for worker, theirs in client.run(version, "topowatch", on_error="return").items():
            if theirs != own:
                raise InputError(
                    f"the Dask worker at {worker} does not have topowatch {own}; install it there"
                )
        yield client.get_executor(pure=False)
