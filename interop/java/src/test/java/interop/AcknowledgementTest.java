package interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Acknowledgement modes and transacted sessions. */
class AcknowledgementTest extends JmsFixture {
  private static final int NO_ACKNOWLEDGE = 100;
  private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

  @ParameterizedTest
  @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE})
  void receivingConsumes(int mode) throws Exception {
    send(QUEUE, "a", "b");
    try (Connection connection = connect()) {
      expect(connection.createSession(mode).createConsumer(QUEUE), "a", "b");
    }
    expectOnly(QUEUE);
  }

  @Test
  void clientAcknowledgeCoversWhatWasReceived() throws Exception {
    send(QUEUE, "acked", "acked too", "seen", "only prefetched");
    try (Connection connection = connect()) {
      MessageConsumer consumer = connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(QUEUE);
      expect(consumer, "acked", "acked too").acknowledge();
      expect(consumer, "seen");
    }
    MessageConsumer consumer = session().createConsumer(QUEUE);
    assertEquals(2, deliveryCount(expect(consumer, "seen")));
    assertFalse(expect(consumer, "only prefetched").getJMSRedelivered());
    expectNothing(consumer);
  }

  @Test
  void individualAcknowledgeCoversOne() throws Exception {
    send(QUEUE, "a", "b", "c");
    try (Connection connection = connect()) {
      MessageConsumer consumer = connection.createSession(INDIVIDUAL_ACKNOWLEDGE).createConsumer(QUEUE);
      expect(consumer, "a", "b").acknowledge();
    }
    expectOnly(QUEUE, "a", "c");
  }

  @Test
  void recoverDeliversAgain() throws Exception {
    send(QUEUE, "a", "b");
    Session session = connect().createSession(Session.CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = session.createConsumer(QUEUE);
    expect(consumer, "a", "b");
    session.recover();
    Message again = expect(consumer, "a", "b");
    assertTrue(again.getJMSRedelivered());
    again.acknowledge();
    session.close();
    expectOnly(QUEUE);
  }

  @Test
  void aRejectedMessageIsDeadLettered() throws Exception {
    send(QUEUE, "bad");
    Message message = expect(connect().createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(QUEUE), "bad");
    message.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE, JmsMessageSupport.REJECTED);
    message.acknowledge();
    expectOnly(new JmsQueue("DLQ"), "bad");
  }

  @Test
  void aListenerThatThrowsGetsTheMessageAgain() throws Exception {
    send(QUEUE, "a");
    BlockingQueue<Message> seen = new LinkedBlockingQueue<>();
    AtomicBoolean first = new AtomicBoolean(true);
    session().createConsumer(QUEUE).setMessageListener(message -> {
      seen.add(message);
      if (first.getAndSet(false)) {
        throw new IllegalStateException("not this time");
      }
    });
    assertEquals(take(seen).getJMSMessageID(), take(seen).getJMSMessageID());
  }

  @Test
  void sendsAppearAtCommitAndVanishAtRollback() throws Exception {
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    send(session, QUEUE, "rolled back");
    session.rollback();
    send(session, QUEUE, "a", "b");
    expectOnly(QUEUE);
    session.commit();
    send(session, QUEUE, "never committed");
    session.close();
    expectOnly(QUEUE, "a", "b");
  }

  @Test
  void rollbackRedeliversInOrder() throws Exception {
    send(QUEUE, "a", "b", "c");
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = session.createConsumer(QUEUE);
    expect(consumer, "a", "b");
    session.rollback();
    assertEquals(2, deliveryCount(expect(consumer, "a", "b")));
    assertEquals(1, deliveryCount(expect(consumer, "c")));
    session.commit();
    session.close();
    expectOnly(QUEUE);
  }

  @Test
  void aTransactionMovesAMessageWhole() throws Exception {
    Queue done = new JmsQueue("done");
    send(QUEUE, "job");
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    for (String result : List.of("rolled back", "committed")) {
      // The consumer closes before the transaction ends, as Spring's do.
      try (MessageConsumer consumer = session.createConsumer(QUEUE)) {
        expect(consumer, "job");
      }
      send(session, done, result);
      if (result.equals("committed")) {
        session.commit();
      } else {
        session.rollback();
      }
    }
    session.close();
    expectOnly(QUEUE);
    expectOnly(done, "committed");
  }

  @Test
  void aMessageThatIsAlwaysRolledBackIsDeadLettered() throws Exception {
    Queue queue = new JmsQueue("poison.jobs");
    send(queue, "poison", "good");
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = session.createConsumer(queue);
    for (int attempt = 1; attempt <= 3; attempt++) {
      assertEquals(attempt, deliveryCount(expect(consumer, "poison")));
      session.rollback();
    }
    expect(consumer, "good");
    expectOnly(new JmsQueue("poisoned"), "poison");
  }
}
