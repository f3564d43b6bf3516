"""Answers one device's reading with a command, on the broker whose URL is the argument."""

import sys

import pika

with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare("readings", durable=True)
    channel.queue_bind("readings", "amq.topic", "site.*.temp")
    print("consuming")

    method, reading, body = next(channel.consume("readings"))
    assert method.routing_key == "site.7.temp", method
    command = pika.BasicProperties(
        delivery_mode=2,
        correlation_id=reading.correlation_id,
        headers={"reason": body.decode() + reading.headers["unit"]},
    )
    channel.basic_publish("amq.topic", reading.headers["x-reply-to-topic"], b"fan on", command, mandatory=True)
    channel.basic_ack(method.delivery_tag)
