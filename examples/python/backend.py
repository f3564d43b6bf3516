"""A thermostat: it reads the devices' temperatures from a queue, and switches their fans.

python3 backend.py [amqp://user:password@host]
"""

import sys

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://guest:guest@localhost"
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.confirm_delivery()  # basic_publish now waits until the broker has the message
channel.basic_qos(prefetch_count=100)

# The MQTT topic devices/attic/temperature is the routing key devices.attic.temperature.
# The queue is durable, so it collects readings while this program is down.
channel.queue_declare("temperatures", durable=True)
channel.queue_bind("temperatures", "amq.topic", "devices.*.temperature")
print("waiting for readings")

for reading, _, body in channel.consume("temperatures"):
    device = reading.routing_key.split(".")[1]
    try:
        fan = "on" if float(body) > 25 else "off"
    except ValueError:
        print(f"{device}: {body!r} is no temperature")
        channel.basic_reject(reading.delivery_tag, requeue=False)
        continue
    # A persistent message goes to the device with QoS 1.
    channel.basic_publish("amq.topic", f"devices.{device}.fan", fan, pika.BasicProperties(delivery_mode=2))
    channel.basic_ack(reading.delivery_tag)  # last, so that a crash loses no reading
    print(f"{device}: fan {fan}")
