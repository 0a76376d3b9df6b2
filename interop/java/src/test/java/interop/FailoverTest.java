package interop;

import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TransactionRolledBackException;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A failover: URL carries a client across a restart, clean or not. */
class FailoverTest extends JmsFixture {
  private Connection connection;

  private Connection connectWithFailover() throws JMSException {
    connection = connectTo("failover:(" + broker.url() + ")?jms.clientID=steady");
    return connection;
  }

  private void restart(boolean crash) throws Exception {
    if (crash) {
      broker.kill();
    } else {
      broker.stop();
    }
    broker.start();
    // A persistent send returns only once the connection has been restored.
    send(connection.createSession(), new JmsQueue("probe"), "are you back?");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void producersAndConsumersGoOn(boolean crash) throws Exception {
    Queue waiting = new JmsQueue("waiting");
    Session session = connectWithFailover().createSession();
    MessageProducer producer = session.createProducer(QUEUE);
    MessageConsumer consumer = session.createConsumer(QUEUE);
    MessageConsumer subscriber = session.createDurableConsumer(TOPIC, "daily");
    TemporaryQueue temporary = session.createTemporaryQueue();
    send(session, waiting, "a", "b");

    restart(crash);

    producer.send(session.createTextMessage("job"));
    expect(consumer, "job");
    send(TOPIC, "headline");
    expect(subscriber, "headline");
    send(session, temporary, "reply");
    expect(session.createConsumer(temporary), "reply");
    expectOnly(waiting, "a", "b");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void anOpenTransactionIsRolledBack(boolean crash) throws Exception {
    Queue done = new JmsQueue("done");
    send(QUEUE, "job");
    Session session = connectWithFailover().createSession(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = session.createConsumer(QUEUE);
    expect(consumer, "job");
    send(session, done, "first try");

    restart(crash);

    assertThrows(TransactionRolledBackException.class, session::commit);
    expect(consumer, "job");
    send(session, done, "second try");
    session.commit();
    expectOnly(done, "second try");
  }
}
