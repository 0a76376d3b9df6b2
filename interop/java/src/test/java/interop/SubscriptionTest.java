package interop;

import jakarta.jms.Connection;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Durable, shared and shared durable subscriptions, and no-local. */
class SubscriptionTest extends JmsFixture {
  @Test
  void aPlainSubscriptionEndsWithItsConsumer() throws Exception {
    Session session = session();
    session.createConsumer(TOPIC).close();
    send(TOPIC, "missed");
    MessageConsumer first = session.createConsumer(TOPIC);
    MessageConsumer second = session.createConsumer(TOPIC);
    send(TOPIC, "seen");
    expect(first, "seen");
    expect(second, "seen");
  }

  @Test
  void aDurableSubscriptionCollectsUntilUnsubscribed() throws Exception {
    try (Connection connection = connect("jms.clientID=reader")) {
      connection.createSession().createDurableConsumer(TOPIC, "daily").close();
    }
    send(TOPIC, "kept");
    Session session = connect("jms.clientID=reader").createSession();
    try (MessageConsumer consumer = session.createDurableConsumer(TOPIC, "daily")) {
      expect(consumer, "kept");
    }
    send(TOPIC, "deleted with the subscription");
    session.unsubscribe("daily");
    expectNothing(session.createDurableConsumer(TOPIC, "daily"));
  }

  @Test
  void aDurableSubscriptionBelongsToItsClientId() throws Exception {
    connect("jms.clientID=a").createSession().createDurableConsumer(TOPIC, "b.c").close();
    send(TOPIC, "for a");
    expectNothing(connect("jms.clientID=a.b").createSession().createDurableConsumer(TOPIC, "c"));
    expectNothing(connect("jms.clientID=other").createSession().createDurableConsumer(TOPIC, "b.c"));
  }

  @Test
  void aChangedSelectorStartsTheSubscriptionAnew() throws Exception {
    Session session = connect("jms.clientID=reader").createSession();
    session.createDurableConsumer(TOPIC, "daily").close();
    send(TOPIC, "old");
    MessageConsumer consumer = session.createDurableConsumer(TOPIC, "daily", "JMSPriority = 4", false);
    send(TOPIC, "new");
    expect(consumer, "new");
  }

  @Test
  void aSharedSubscriptionSplitsItsMessagesAndEndsWithItsLastConsumer() throws Exception {
    String onDemand = "jms.prefetchPolicy.all=0";
    MessageConsumer first = connect(onDemand).createSession().createSharedConsumer(TOPIC, "team");
    MessageConsumer second = connect(onDemand).createSession().createSharedConsumer(TOPIC, "team");
    send(TOPIC, "a", "b", "c", "left over");
    expect(first, "a");
    expect(second, "b");
    first.close();
    expect(second, "c");
    second.close();
    expectNothing(session().createSharedConsumer(TOPIC, "team"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "&jms.clientID=reader"})
  void aSharedDurableSubscriptionCollectsUntilUnsubscribed(String clientId) throws Exception {
    Session session = connect("jms.prefetchPolicy.all=0" + clientId).createSession();
    session.createSharedDurableConsumer(TOPIC, "team").close();
    send(TOPIC, "a", "b", "left over");
    try (MessageConsumer first = session.createSharedDurableConsumer(TOPIC, "team");
        MessageConsumer second = session.createSharedDurableConsumer(TOPIC, "team")) {
      expect(second, "a");
      expect(first, "b");
    }
    session.unsubscribe("team");
    expectNothing(session.createSharedDurableConsumer(TOPIC, "team"));
  }

  @Test
  void sharedAndSharedDurableNamesAreApart() throws Exception {
    MessageConsumer shared = session().createSharedConsumer(TOPIC, "team");
    MessageConsumer durable = session().createSharedDurableConsumer(TOPIC, "team");
    send(TOPIC, "both");
    expect(shared, "both");
    expect(durable, "both");
  }

  @Test
  void noLocalSkipsTheConnectionsOwnMessages() throws Exception {
    Session session = connect("jms.clientID=reader").createSession();
    MessageConsumer plain = session.createConsumer(TOPIC, null, true);
    MessageConsumer durable = session.createDurableConsumer(TOPIC, "daily", null, true);
    send(session, TOPIC, "own");
    send(TOPIC, "foreign");
    expect(plain, "foreign");
    expect(durable, "foreign");
  }
}
