import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Kills the primary between two sends, and carries on with the same connection. */
public final class Takeover {
  /** The arguments are a failover: URL and the primary's process id. */
  public static void main(String[] arguments) {
    ProcessHandle primary = ProcessHandle.of(Long.parseLong(arguments[1])).orElseThrow();

    try (JMSContext context = new JmsConnectionFactory(arguments[0]).createContext()) {
      Queue payments = context.createQueue("example.payments");
      send(context, payments, "first");
      if (primary.destroyForcibly()) {
        System.out.println("killed the primary");
      }
      send(context, payments, "second");

      JMSConsumer consumer = context.createConsumer(payments);
      System.out.println("received " + List.of(consumer.receiveBody(String.class), consumer.receiveBody(String.class)));
    }
  }

  private static void send(JMSContext context, Queue queue, String payment) {
    // Qpid JMS repeats a send that a failover cuts short. With an id, the broker keeps it once.
    context.createProducer().setProperty("_AMQ_DUPL_ID", payment).send(queue, payment);
    System.out.println("sent " + payment);
  }
}
