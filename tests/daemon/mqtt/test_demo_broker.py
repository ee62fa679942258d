import asyncio
import queue

import paho.mqtt.client as mqtt
import pytest

from topowatch_daemon.mqtt.demo_broker import demo_broker


@pytest.mark.parametrize("version", [mqtt.MQTTv311, mqtt.MQTTv5])
def test_retained_and_live_messages_reach_a_subscriber(version):
    def exchange(broker):
        client, heard = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=version), queue.Queue()
        client.on_message = lambda _, __, one: heard.put((one.topic, one.retain, len(one.payload)))
        client.connect(broker.host, broker.port)
        client.loop_start()
        for topic, payload in (("a/gone", "y"), ("a/gone", ""), ("a/kept", "x" * 20_000)):
            client.publish(topic, payload, 1, retain=True).wait_for_publish(30)
        client.subscribe([("a/+", 1), ("b/#", 0)])
        client.unsubscribe("b/#")
        client.publish("b/other", "z")
        client.publish("a/live", "zz", 2).wait_for_publish(30)
        found = [heard.get(timeout=30) for _ in range(2)]
        client.disconnect()
        client.loop_stop()
        return found

    async def run():
        async with demo_broker() as broker:
            return await asyncio.to_thread(exchange, broker)

    assert asyncio.run(run()) == [("a/kept", True, 20_000), ("a/live", False, 2)]
