package interop;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Selectors, browsers, temporary destinations, prefetch and fair dispatch. */
class ConsumerTest extends JmsFixture {
  @ParameterizedTest
  @ValueSource(strings = {
    "weight > 2.5 AND weight * 2 BETWEEN 6 AND 8", "colour LIKE 'r_d%'", "colour IN ('red', 'green')", "urgent",
    "JMSPriority = 7", "JMSType = 'order'", "JMSCorrelationID = 'c1'", "JMSDeliveryMode = 'NON_PERSISTENT'",
    "JMSXGroupID = 'g'", "colour IS NOT NULL", "NOT (colour = 'blue')",
  })
  void aSelectorTakesWhatMatchesAndLeavesTheRest(String selector) throws Exception {
    send(QUEUE, "other");
    Session session = session();
    Message match = session.createTextMessage("match");
    match.setIntProperty("weight", 3);
    match.setStringProperty("colour", "red");
    match.setBooleanProperty("urgent", true);
    match.setStringProperty("JMSXGroupID", "g");
    match.setJMSType("order");
    match.setJMSCorrelationID("c1");
    session.createProducer(QUEUE).send(match, DeliveryMode.NON_PERSISTENT, 7, 0);
    MessageConsumer consumer = session.createConsumer(QUEUE, selector);
    expect(consumer, "match");
    expectNothing(consumer);
    expectOnly(QUEUE, "other");
  }

  @Test
  void aReplyIsSelectedByItsRequestsMessageId() throws Exception {
    Session session = session();
    Message request = session.createTextMessage("request");
    session.createProducer(QUEUE).send(request);
    String id = request.getJMSMessageID();
    expect(session.createConsumer(QUEUE, "JMSMessageID = '" + id + "'"), "request");
    Message reply = session.createTextMessage("reply");
    reply.setJMSCorrelationID(id);
    session.createProducer(QUEUE).send(reply);
    expect(session.createConsumer(QUEUE, "JMSCorrelationID = '" + id + "'"), "reply");
  }

  private static List<String> bodies(QueueBrowser browser) throws JMSException {
    List<String> bodies = new ArrayList<>();
    for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
      bodies.add(((Message) messages.nextElement()).getBody(String.class));
    }
    return bodies;
  }

  @Test
  void aBrowserSeesEverythingAndTakesNothing() throws Exception {
    Session session = session();
    assertEquals(List.of(), bodies(session.createBrowser(QUEUE)));
    // More than the browser's prefetch.
    String[] sent = numbers(1500);
    send(connect("jms.forceAsyncSend=true").createSession(), QUEUE, sent);
    assertEquals(List.of(sent), bodies(session.createBrowser(QUEUE)));
    assertEquals(List.of(), bodies(session.createBrowser(QUEUE, "JMSPriority = 9")));
    expectOnly(QUEUE, sent);
  }

  @Test
  void aTemporaryQueueCarriesRepliesUntilItIsDeleted() throws Exception {
    Session requester = session();
    TemporaryQueue replies = requester.createTemporaryQueue();
    Message request = requester.createTextMessage("question");
    request.setJMSReplyTo(replies);
    requester.createProducer(QUEUE).send(request);

    Destination replyTo = expect(session().createConsumer(QUEUE), "question").getJMSReplyTo();
    assertInstanceOf(TemporaryQueue.class, replyTo);
    send(replyTo, "answer");
    try (MessageConsumer consumer = requester.createConsumer(replies)) {
      expect(consumer, "answer");
    }
    replies.delete();
    assertThrows(InvalidDestinationException.class, () -> send(replyTo, "too late"));
  }

  @Test
  void aTemporaryTopicReachesEachSubscriberAndEndsWithItsConnection() throws Exception {
    Connection owner = connect();
    Session session = owner.createSession();
    TemporaryTopic topic = session.createTemporaryTopic();
    MessageConsumer first = session.createConsumer(topic);
    MessageConsumer second = session.createConsumer(topic);
    Message request = session.createTextMessage("question");
    request.setJMSReplyTo(topic);
    session.createProducer(QUEUE).send(request);

    Destination replyTo = expect(session().createConsumer(QUEUE), "question").getJMSReplyTo();
    send(replyTo, "answer");
    expect(first, "answer");
    expect(second, "answer");
    owner.close();
    assertThrows(InvalidDestinationException.class, () -> send(replyTo, "too late"));
  }

  @Test
  void withoutPrefetchAConsumerHoldsNothing() throws Exception {
    MessageConsumer first = connect("jms.prefetchPolicy.all=0").createSession().createConsumer(QUEUE);
    MessageConsumer second = connect("jms.prefetchPolicy.all=0").createSession().createConsumer(QUEUE);
    assertNull(first.receive(20));
    send(QUEUE, "a", "b", "c");
    expect(second, "a");
    assertEquals("b", first.receiveNoWait().getBody(String.class));
    expect(second, "c");
    expectNothing(first);
  }

  @Test
  void consumersThatStartLateStillGetTheirShare() throws Exception {
    // A stall of the machine rightly shifts the shares. A broker that is unfair is so in every round.
    List<List<Integer>> rounds = new ArrayList<>();
    do {
      assertTrue(rounds.size() < 5, "the shares are " + rounds);
      rounds.add(sharesOfStaggeredConsumers(new JmsQueue("round" + rounds.size())));
    } while (Collections.min(rounds.get(rounds.size() - 1)) < 20);
  }

  private List<Integer> sharesOfStaggeredConsumers(Queue queue) throws Exception {
    send(queue, numbers(100));
    // Connecting is slow on a busy machine, so it is kept out of the 100 ms between the starts.
    List<Session> sessions = List.of(session(), session(), session());
    CountDownLatch done = new CountDownLatch(100);
    List<AtomicInteger> shares = new ArrayList<>();
    for (Session session : sessions) {
      AtomicInteger share = new AtomicInteger();
      shares.add(share);
      session.createConsumer(queue).setMessageListener(message -> {
        assertDoesNotThrow(() -> Thread.sleep(50));
        share.incrementAndGet();
        done.countDown();
      });
      Thread.sleep(100);
    }
    assertTrue(done.await(PATIENCE_MILLISECONDS, TimeUnit.MILLISECONDS));
    return shares.stream().map(AtomicInteger::get).toList();
  }

  @Test
  void aListenerThatAcknowledgesInBatchesNeverStalls() throws Exception {
    send(connect("jms.forceAsyncSend=true").createSession(), QUEUE, numbers(10_000));
    CountDownLatch batches = new CountDownLatch(20);
    AtomicInteger count = new AtomicInteger();
    try (Connection connection = connect()) {
      connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(QUEUE).setMessageListener(message -> {
        if (count.incrementAndGet() % 500 == 0) {
          assertDoesNotThrow(message::acknowledge);
          batches.countDown();
        }
      });
      assertTrue(batches.await(PATIENCE_MILLISECONDS, TimeUnit.MILLISECONDS), () -> "stalled after " + count);
    }
    expectOnly(QUEUE);
  }
}
