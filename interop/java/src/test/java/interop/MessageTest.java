package interop;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Message types, headers, and the ways to send. */
class MessageTest extends JmsFixture {
  private Message pass(Session session, Message message) throws JMSException {
    session.createProducer(QUEUE).send(message);
    try (MessageConsumer consumer = session.createConsumer(QUEUE)) {
      return receive(consumer);
    }
  }

  @Test
  void everyTypeKeepsItsTypeAndBody() throws Exception {
    Session session = session();
    assertEquals("Grüße", assertInstanceOf(TextMessage.class, pass(session, session.createTextMessage("Grüße"))).getText());
    assertNull(assertInstanceOf(TextMessage.class, pass(session, session.createTextMessage())).getText());

    BytesMessage bytes = session.createBytesMessage();
    bytes.writeBytes(new byte[] {0, -1, 7});
    assertArrayEquals(new byte[] {0, -1, 7}, assertInstanceOf(BytesMessage.class, pass(session, bytes)).getBody(byte[].class));

    MapMessage map = session.createMapMessage();
    map.setChar("letter", 'é');
    map.setLong("count", Long.MIN_VALUE);
    assertEquals(Map.of("letter", 'é', "count", Long.MIN_VALUE), assertInstanceOf(MapMessage.class, pass(session, map)).getBody(Map.class));

    StreamMessage stream = session.createStreamMessage();
    stream.writeFloat(1.5f);
    stream.writeString("next");
    StreamMessage receivedStream = assertInstanceOf(StreamMessage.class, pass(session, stream));
    assertEquals(List.of(1.5f, "next"), List.of(receivedStream.readObject(), receivedStream.readObject()));

    UUID object = UUID.randomUUID();
    assertEquals(object, assertInstanceOf(ObjectMessage.class, pass(session, session.createObjectMessage(object))).getObject());

    Message plain = session.createMessage();
    assertEquals(plain.getClass(), pass(session, plain).getClass());
  }

  @Test
  void headersAndPropertyTypesArrive() throws Exception {
    Session session = session();
    Message sent = session.createMessage();
    sent.setJMSType("order");
    sent.setJMSReplyTo(TOPIC);
    sent.setJMSCorrelationIDAsBytes(new byte[] {1, 0, -1});
    List<Object> values = List.of(true, (byte) -1, (short) 2, 3, 4L, 5.5f, 6.5, "seven");
    for (Object value : values) {
      sent.setObjectProperty(value.getClass().getSimpleName(), value);
    }
    Message received = pass(session, sent);
    assertEquals("order", received.getJMSType());
    assertEquals(TOPIC, received.getJMSReplyTo());
    assertEquals(QUEUE, received.getJMSDestination());
    assertArrayEquals(new byte[] {1, 0, -1}, received.getJMSCorrelationIDAsBytes());
    assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
    assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
    assertEquals(DeliveryMode.PERSISTENT, received.getJMSDeliveryMode());
    assertEquals(1, deliveryCount(received));
    for (Object value : values) {
      assertEquals(value, received.getObjectProperty(value.getClass().getSimpleName()));
    }
  }

  @Test
  void aLargeTextMessageArrives() throws Exception {
    Session session = session();
    String body = "größe ".repeat(300_000);
    assertTrue(body.equals(pass(session, session.createTextMessage(body)).getBody(String.class)));
  }

  @Test
  void higherPrioritiesComeFirst() throws Exception {
    Session session = session();
    MessageProducer producer = session.createProducer(QUEUE);
    for (int priority : new int[] {4, 0, 9, 5}) {
      producer.send(session.createTextMessage("p" + priority), DeliveryMode.PERSISTENT, priority, 0);
    }
    expectOnly(QUEUE, "p9", "p5", "p4", "p0");
  }

  @Test
  void aDelayedMessageWaitsForItsTime() throws Exception {
    Session session = session();
    MessageProducer producer = session.createProducer(QUEUE);
    producer.setDeliveryDelay(3_600_000);
    producer.send(session.createTextMessage("in an hour"));
    producer.setDeliveryDelay(300);
    producer.send(session.createTextMessage("soon"));
    MessageConsumer consumer = session.createConsumer(QUEUE);
    assertTrue(expect(consumer, "soon").getJMSDeliveryTime() <= System.currentTimeMillis());
    expectNothing(consumer);
  }

  @Test
  void theBrokerExpiresAMessage() throws Exception {
    Queue perishable = new JmsQueue("perishable.jobs");
    // Left on, the client would hide an expired message by itself.
    Session session = connect("jms.localMessageExpiry=false").createSession();
    MessageProducer producer = session.createProducer(perishable);
    producer.send(session.createTextMessage("stale"), DeliveryMode.PERSISTENT, 4, 50);
    producer.send(session.createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, 3_600_000);
    // A delayed message marks the moment at which the first has expired.
    MessageProducer timer = session.createProducer(QUEUE);
    timer.setDeliveryDelay(100);
    timer.send(session.createTextMessage("time is up"));
    expectOnly(QUEUE, "time is up");
    expect(session.createConsumer(perishable), "fresh");
    expectOnly(new JmsQueue("perished"), "stale");
  }

  @Test
  void asynchronousSendsCompleteInOrder() throws Exception {
    Session session = session();
    MessageProducer producer = session.createProducer(QUEUE);
    BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();
    CompletionListener listener = new CompletionListener() {
      @Override
      public void onCompletion(Message message) {
        outcomes.add(message);
      }

      @Override
      public void onException(Message message, Exception failure) {
        outcomes.add(failure);
      }
    };
    // More than a link's first credit.
    String[] bodies = numbers(2500);
    for (String body : bodies) {
      producer.send(session.createTextMessage(body), listener);
    }
    for (String body : bodies) {
      assertEquals(body, assertInstanceOf(TextMessage.class, take(outcomes)).getText());
    }
    expectOnly(QUEUE, bodies);
  }

  @ParameterizedTest
  @ValueSource(strings = {"jms.forceAsyncSend=true", "jms.presettlePolicy.presettleAll=true"})
  void sendsThatDoNotWaitStillArrive(String options) throws Exception {
    try (Connection connection = connect(options)) {
      send(connection.createSession(), QUEUE, numbers(1500));
    }
    expectOnly(QUEUE, numbers(1500));
  }

  @Test
  void theSimplifiedApiSendsToQueuesAndTopics() {
    try (JMSContext context = new JmsConnectionFactory(broker.url()).createContext()) {
      JMSConsumer subscriber = context.createConsumer(TOPIC);
      context.createProducer().send(QUEUE, "job").send(TOPIC, "headline");
      assertEquals("headline", subscriber.receiveBody(String.class, PATIENCE_MILLISECONDS));
      assertEquals("job", context.createConsumer(QUEUE).receiveBody(String.class, PATIENCE_MILLISECONDS));
    }
  }
}
