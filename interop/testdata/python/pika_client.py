"""Uses pika against the broker whose URL is the argument."""

import datetime
import decimal
import sys
import unittest

import pika
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

PARAMETERS = pika.URLParameters(sys.argv.pop())


class Pika(unittest.TestCase):
    def setUp(self):
        self.connection = pika.BlockingConnection(PARAMETERS)
        self.addCleanup(self.connection.close)
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def queue(self, **arguments):
        return self.channel.queue_declare("", exclusive=True, arguments=arguments).method.queue

    def test_work_queue(self):
        queue = self.queue()
        bodies = [b"", b"x" * 300_000] + [b"%d" % i for i in range(100)]
        for body in bodies:
            self.channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
        self.channel.basic_qos(prefetch_count=5)
        for body, (method, _, got) in zip(bodies, self.channel.consume(queue, inactivity_timeout=10)):
            self.assertEqual(got, body)
            self.channel.basic_ack(method.delivery_tag)
        self.channel.cancel()
        self.assertEqual(self.channel.queue_delete(queue).method.message_count, 0)

    def test_header_types(self):
        headers = {
            "text": "温度", "bytes": b"\x00\xff", "int": -1, "long": 1 << 40, "bool": True, "none": None,
            "decimal": decimal.Decimal("3.14"), "time": datetime.datetime(2001, 2, 3), "list": [1, {"a": "b"}],
        }
        queue = self.queue()
        self.channel.basic_publish("", queue, b"", pika.BasicProperties(headers=headers))
        self.assertEqual(self.channel.basic_get(queue)[1].headers, headers)

    def test_refused_publishes(self):
        with self.assertRaises(UnroutableError):
            self.channel.basic_publish("amq.direct", "nowhere", b"", mandatory=True)
        queue = self.queue(**{"x-max-length": 1, "x-overflow": "reject-publish"})
        self.channel.basic_publish("", queue, b"fits")
        with self.assertRaises(NackError):
            self.channel.basic_publish("", queue, b"does not")

    def test_channel_error_spares_the_connection(self):
        with self.assertRaises(ChannelClosedByBroker) as caught:
            self.channel.queue_declare("absent", passive=True)
        self.assertEqual(caught.exception.reply_code, 404)
        self.assertTrue(self.connection.channel().is_open)

    def test_direct_reply_to(self):
        def double(channel, _method, properties, body):
            channel.basic_publish("", properties.reply_to, body * 2)

        queue, replies = self.queue(), []
        self.connection.channel().basic_consume(queue, double, auto_ack=True)
        self.channel.basic_consume("amq.rabbitmq.reply-to", lambda *args: replies.append(args[-1]), auto_ack=True)
        self.channel.basic_publish("", queue, b"ab", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
        while not replies:
            self.connection.process_data_events(time_limit=1)
        self.assertEqual(replies, [b"abab"])


unittest.main(verbosity=2)
