import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Sends 18 messages to the first node of a chain, and shows which node's consumer gets each. */
public final class Chain {
  private static final String QUEUE = "jms.queue.exampleQueue";
  private static final int MESSAGES = 18;
  private static final long PATIENCE_MILLISECONDS = 60_000;

  /** The arguments are the nodes, each as HOST:PORT. */
  public static void main(String[] nodes) throws InterruptedException {
    List<JMSContext> contexts = new ArrayList<>();
    try {
      List<JMSConsumer> consumers = new ArrayList<>();
      for (String node : nodes) {
        ConnectionFactory factory = new JmsConnectionFactory("amqp://" + node);
        JMSContext context = factory.createContext();
        contexts.add(context);
        consumers.add(context.createConsumer(context.createQueue(QUEUE)));
      }
      JMSContext first = contexts.get(0);
      Queue queue = first.createQueue(QUEUE);
      awaitChain(first, queue, consumers);

      for (int number = 0; number < MESSAGES; number++) {
        first.createProducer().send(queue, Integer.toString(number));
      }
      for (int node = 0; node < consumers.size(); node++) {
        List<String> received = new ArrayList<>();
        while (received.size() < MESSAGES / consumers.size()) {
          String body = consumers.get(node).receiveBody(String.class, PATIENCE_MILLISECONDS);
          if (body == null) {
            throw new IllegalStateException("node " + node + " got only " + received);
          }
          received.add(body);
        }
        System.out.println("node " + node + " got " + String.join(" ", received));
      }
    } finally {
      contexts.forEach(JMSContext::close);
    }
  }

  /** Sends probes, one at a time, until every consumer has had one: the first node then sees all queues. */
  private static void awaitChain(JMSContext first, Queue queue, List<JMSConsumer> consumers) throws InterruptedException {
    long deadline = System.currentTimeMillis() + PATIENCE_MILLISECONDS;
    Set<JMSConsumer> reached = new HashSet<>();
    boolean underWay = false;
    while (reached.size() < consumers.size()) {
      if (System.currentTimeMillis() > deadline) {
        throw new IllegalStateException("the first node reaches only " + reached.size() + " nodes");
      }
      if (!underWay) {
        first.createProducer().send(queue, "probe");
        underWay = true;
      }
      Thread.sleep(20);
      for (JMSConsumer consumer : consumers) {
        if (consumer.receiveNoWait() != null) {
          reached.add(consumer);
          underWay = false;
        }
      }
    }
  }
}
