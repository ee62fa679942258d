"""Which messages the broker is merely delivering again, because a crash kept our acknowledgement from it."""

import numpy as np
from numpy.typing import NDArray

from topowatch_daemon.mqtt.messages import Message

Receipts = NDArray[np.uint32]  # by packet number, which a broker reuses only once it is acknowledged


def no_receipts() -> Receipts:
    return np.zeros(2**16, np.uint32)


def is_repeat(receipts: Receipts, message: Message) -> bool:
    """Notes the message too."""
    if message.again and receipts[message.packet] == message.checksum:
        return True
    receipts[message.packet] = message.checksum
    return False
