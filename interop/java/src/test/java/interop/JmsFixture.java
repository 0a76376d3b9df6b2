package interop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a broker of its own, and closes the connections that the test opened. */
abstract class JmsFixture {
  static final long PATIENCE_MILLISECONDS = 30_000;
  static final Queue QUEUE = new JmsQueue("jobs");
  static final Topic TOPIC = new JmsTopic("news");

  Broker broker;
  private final List<Connection> connections = new ArrayList<>();

  @BeforeEach
  void startBroker(@TempDir Path directory) throws IOException {
    broker = new Broker(directory);
  }

  @AfterEach
  void stopBroker() throws JMSException, IOException {
    try (Broker stopping = broker) {
      for (Connection connection : connections) {
        connection.close();
      }
    }
  }

  Connection connect() throws JMSException {
    return connect("");
  }

  /** Connects with URL options, such as {@code jms.clientID=a}. */
  Connection connect(String options) throws JMSException {
    return connectTo(broker.url() + "?" + options);
  }

  Connection connectTo(String url) throws JMSException {
    Connection connection = new JmsConnectionFactory(url).createConnection();
    connections.add(connection);
    connection.start();
    return connection;
  }

  Session session() throws JMSException {
    return connect().createSession();
  }

  void send(Destination destination, String... bodies) throws JMSException {
    try (Connection connection = connect()) {
      send(connection.createSession(), destination, bodies);
    }
  }

  static void send(Session session, Destination destination, String... bodies) throws JMSException {
    try (MessageProducer producer = session.createProducer(destination)) {
      for (String body : bodies) {
        producer.send(session.createTextMessage(body));
      }
    }
  }

  static String[] numbers(int count) {
    return IntStream.range(0, count).mapToObj(String::valueOf).toArray(String[]::new);
  }

  static Message receive(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE_MILLISECONDS);
    assertNotNull(message, "no message came");
    return message;
  }

  /** Receives the messages with these bodies, in this order, and returns the last. */
  static Message expect(MessageConsumer consumer, String... bodies) throws JMSException {
    Message message = null;
    for (String body : bodies) {
      message = receive(consumer);
      assertEquals(body, message.getBody(String.class));
    }
    return message;
  }

  /** Qpid's receiveNoWait drains the link, so the answer is the broker's and needs no waiting. */
  static void expectNothing(MessageConsumer consumer) throws JMSException {
    assertNull(consumer.receiveNoWait());
  }

  /** Takes everything out of a queue, which must be just these bodies. */
  void expectOnly(Queue queue, String... bodies) throws JMSException {
    try (Connection connection = connect()) {
      MessageConsumer consumer = connection.createSession().createConsumer(queue);
      expect(consumer, bodies);
      expectNothing(consumer);
    }
  }

  static <T> T take(BlockingQueue<T> events) throws InterruptedException {
    T event = events.poll(PATIENCE_MILLISECONDS, MILLISECONDS);
    assertNotNull(event, "nothing happened");
    return event;
  }

  static int deliveryCount(Message message) throws JMSException {
    return message.getIntProperty("JMSXDeliveryCount");
  }
}
