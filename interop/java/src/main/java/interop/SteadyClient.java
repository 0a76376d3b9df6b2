package interop;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.io.IOException;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends numbered messages to a queue and reads them at half the pace, on one connection to the URL that is its
 * argument. A line of input ends the sending. It prints "confirmed N" and "received N", and runs until it is killed.
 */
public final class SteadyClient {
  public static void main(String[] arguments) throws JMSException, IOException, InterruptedException {
    try (Connection connection = new JmsConnectionFactory(arguments[0]).createConnection()) {
      connection.start();
      Session session = connection.createSession();
      Queue queue = session.createQueue("steady.jms");
      MessageProducer producer = session.createProducer(queue);
      MessageConsumer consumer = session.createConsumer(queue);
      for (int number = 0; System.in.available() == 0; number++) {
        producer.send(session.createTextMessage(Integer.toString(number)));
        System.out.println("confirmed " + number);
        if (number % 2 == 1) {
          print(consumer.receive(100));
        }
        Thread.sleep(5);
      }
      System.out.println("finished 0");
      for (Message message = consumer.receive(); message != null; message = consumer.receive()) {
        print(message);
      }
    }
  }

  private static void print(Message message) throws JMSException {
    if (message != null) {
      System.out.println("received " + message.getBody(String.class));
    }
  }
}
