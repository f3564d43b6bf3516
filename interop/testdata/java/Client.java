import com.rabbitmq.client.*;
import java.math.BigDecimal;
import java.util.*;
import java.util.concurrent.*;

/** Uses RabbitMQ's Java client against the broker whose loopback port is the argument. */
public class Client {
    public static void main(String[] args) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(args[0]));
        factory.setNetworkRecoveryInterval(200);
        Connection connection = factory.newConnection();
        try {
            headerTypes(connection.createChannel());
            transaction(connection.createChannel());
            directReplyTo(connection);
            recovery(connection);
        } finally {
            connection.abort();
        }
    }

    static void headerTypes(Channel channel) throws Exception {
        Map<String, Object> headers = Map.of("byte", (byte) -1, "short", (short) -2, "int", 3, "long", 1L << 40,
            "float", 1.5f, "double", 2.5, "decimal", new BigDecimal("3.14"), "date", new Date(1_000_000_000_000L),
            "list", List.of(1, true), "table", Map.of("k", 1));
        String queue = channel.queueDeclare().getQueue();
        channel.confirmSelect();
        channel.basicPublish("", queue, new AMQP.BasicProperties.Builder().headers(headers).build(), new byte[300_000]);
        channel.waitForConfirmsOrDie(10_000);
        GetResponse got = channel.basicGet(queue, true);
        expect(got.getProps().getHeaders(), headers);
        expect(got.getBody().length, 300_000);
    }

    static void transaction(Channel channel) throws Exception {
        String queue = channel.queueDeclare().getQueue();
        channel.txSelect();
        channel.basicPublish("", queue, null, "dropped".getBytes());
        channel.txRollback();
        channel.basicPublish("", queue, null, "kept".getBytes());
        channel.txCommit();
        expect(new String(channel.basicGet(queue, true).getBody()), "kept");
    }

    static void directReplyTo(Connection connection) throws Exception {
        Channel server = connection.createChannel();
        String queue = server.queueDeclare().getQueue();
        server.basicConsume(queue, true, (tag, request) -> server.basicPublish(
            "", request.getProperties().getReplyTo(), request.getProperties(), "pong".getBytes()), tag -> {});
        expect(new RpcClient(connection.createChannel(), "", queue, 10_000).stringCall("ping"), "pong");
    }

    /** The test kills the broker here. The library then reconnects, and declares and consumes again. */
    static void recovery(Connection connection) throws Exception {
        Channel channel = connection.createChannel();
        channel.confirmSelect();
        channel.exchangeDeclare("events", "fanout");
        channel.queueDeclare("orders", true, false, false, null);
        BlockingQueue<String> orders = consume(channel, "orders");
        String queue = channel.queueDeclare().getQueue();
        channel.queueBind(queue, "events", "");
        BlockingQueue<String> events = consume(channel, queue);
        channel.basicPublish("", "orders", MessageProperties.PERSISTENT_BASIC, "unacknowledged".getBytes());
        channel.waitForConfirmsOrDie(10_000);
        expect(orders.poll(10, TimeUnit.SECONDS), "unacknowledged");

        CountDownLatch recovered = new CountDownLatch(1);
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            public void handleRecoveryStarted(Recoverable r) {}
            public void handleRecovery(Recoverable r) { recovered.countDown(); }
        });
        System.out.println("waiting for a crash");
        expect(recovered.await(60, TimeUnit.SECONDS), true);

        expect(orders.poll(10, TimeUnit.SECONDS), "unacknowledged again");
        channel.basicPublish("events", "", null, "back".getBytes());
        expect(events.poll(10, TimeUnit.SECONDS), "back");
    }

    static BlockingQueue<String> consume(Channel channel, String queue) throws Exception {
        BlockingQueue<String> bodies = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, false, (tag, delivery) -> bodies.add(
            new String(delivery.getBody()) + (delivery.getEnvelope().isRedeliver() ? " again" : "")), tag -> {});
        return bodies;
    }

    static void expect(Object got, Object want) {
        if (!want.equals(got)) throw new AssertionError("got " + got + ", want " + want);
    }
}
