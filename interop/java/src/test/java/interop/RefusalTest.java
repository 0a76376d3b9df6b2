package interop;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.InvalidSelectorException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.List;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;

/** Each refusal gives its own JMS exception, and leaves the session usable. */
class RefusalTest extends JmsFixture {
  @Test
  void aClientIdIsUniqueWhileItIsConnected() throws Exception {
    Connection holder = connect("jms.clientID=only");
    assertThrows(InvalidClientIDException.class, () -> connect("jms.clientID=only"));
    send(holder.createSession(), QUEUE, "the holder still works");
    holder.close();
    expect(connect("jms.clientID=only").createSession().createConsumer(QUEUE), "the holder still works");
  }

  @Test
  void aMissingDestinationIsInvalid() throws Exception {
    Session session = session();
    for (Destination missing : List.of(new JmsQueue("missing.queue"), new JmsTopic("missing.topic"))) {
      assertThrows(InvalidDestinationException.class, () -> session.createProducer(missing));
      assertThrows(InvalidDestinationException.class, () -> session.createConsumer(missing));
      assertThrows(InvalidDestinationException.class, () -> session.createProducer(null).send(missing, session.createMessage()));
    }
    send(session, QUEUE, "a");
    expectOnly(QUEUE, "a");
  }

  @Test
  void aBadSelectorIsRefused() throws Exception {
    assertThrows(InvalidSelectorException.class, () -> session().createConsumer(QUEUE, "colour ="));
    // AMQP has no condition for it, so the broker's own refusal is a plain JMSException.
    Session unchecked = connect("jms.validateSelector=false").createSession();
    JMSException refusal = assertThrows(JMSException.class, () -> unchecked.createConsumer(QUEUE, "colour ="));
    assertTrue(refusal.getMessage().contains("selector"), refusal.getMessage());
  }

  @Test
  void anUnknownSubscriptionCannotBeUnsubscribed() throws Exception {
    assertThrows(InvalidDestinationException.class, () -> connect("jms.clientID=reader").createSession().unsubscribe("none"));
    assertThrows(InvalidDestinationException.class, () -> session().unsubscribe("none"));
  }

  @Test
  void aSubscriptionInUseCannotBeChangedOrUnsubscribed() throws Exception {
    MessageConsumer consumer = session().createSharedDurableConsumer(TOPIC, "team");
    assertThrows(JMSException.class, () -> session().createSharedDurableConsumer(TOPIC, "team", "urgent"));
    assertThrows(JMSException.class, () -> session().unsubscribe("team"));
    send(TOPIC, "still there");
    expect(consumer, "still there");
  }

  @Test
  void onlyItsOwnerConsumesATemporaryQueue() throws Exception {
    // Under a plain name, the client lets the request through to the broker.
    Queue foreign = new JmsQueue(session().createTemporaryQueue().getQueueName());
    assertThrows(JMSException.class, () -> session().createConsumer(foreign));
  }

  @Test
  void aConsumerPastTheLimitIsRefused() throws Exception {
    Queue single = new JmsQueue("single.jobs");
    MessageConsumer first = session().createConsumer(single);
    assertThrows(JMSException.class, () -> session().createConsumer(single));
    send(single, "a");
    expect(first, "a");
  }

  @Test
  void aFullAddressIsAResourceLimit() throws Exception {
    Queue full = new JmsQueue("full.jobs");
    send(full, "a", "b");
    assertThrows(ResourceAllocationException.class, () -> send(full, "c"));
    expectOnly(full, "a", "b");
  }

  @Test
  void aTransactionThatDoesNotFitIsRolledBack() throws Exception {
    Queue full = new JmsQueue("full.jobs");
    send(full, "a", "b");
    Session session = connect().createSession(Session.SESSION_TRANSACTED);
    send(session, QUEUE, "fits");
    send(session, full, "c");
    assertThrows(TransactionRolledBackException.class, session::commit);
    send(session, QUEUE, "next transaction");
    session.commit();
    expectOnly(QUEUE, "next transaction");
  }

  @Test
  void aMessagePastTheSizeLimitIsRefused() throws Exception {
    Session session = session();
    JMSException refusal = assertThrows(JMSException.class, () -> send(session, QUEUE, "x".repeat(5 << 20)));
    assertTrue(refusal.getMessage().contains("message-size-exceeded"), refusal.getMessage());
    send(session, QUEUE, "small");
    expectOnly(QUEUE, "small");
  }
}
