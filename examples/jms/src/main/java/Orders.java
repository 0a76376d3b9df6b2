import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Sends an order's events as one transaction and one group, and receives them. */
public final class Orders {
  public static void main(String[] arguments) throws JMSException {
    String url = arguments.length > 0 ? arguments[0] : "amqp://127.0.0.1:5672";
    List<String> events = List.of("placed", "paid", "shipped");

    try (JMSContext context = new JmsConnectionFactory(url).createContext(JMSContext.SESSION_TRANSACTED)) {
      Queue orders = context.createQueue("example.orders");
      for (String event : events) {
        // However many consumers there are, one of them gets all of a group, in order.
        context.createProducer().setProperty("JMSXGroupID", "ada").send(orders, event);
      }
      // Once this returns, the events are on the broker's disk.
      context.commit();

      JMSConsumer consumer = context.createConsumer(orders);
      for (int count = 0; count < events.size(); count++) {
        Message message = consumer.receive();
        System.out.println(message.getStringProperty("JMSXGroupID") + ": " + message.getBody(String.class));
      }
      context.commit();
    }
  }
}
