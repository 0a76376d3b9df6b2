import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Takes two readings that devices have published over MQTT. */
public final class BackEnd {
  public static void main(String[] arguments) throws JMSException {
    String url = arguments.length > 0 ? arguments[0] : "amqp://127.0.0.1:5672";

    try (JMSContext context = new JmsConnectionFactory(url).createContext()) {
      // ADDRESS::QUEUE names one queue. Several back ends would share its messages.
      JMSConsumer readings = context.createConsumer(context.createQueue("sensors.#::readings"));
      for (int count = 0; count < 2; count++) {
        Message reading = readings.receive();
        System.out.println(reading.getJMSDestination() + ": " + reading.getBody(String.class));
      }
    }
  }
}
