package example;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.messaging.handler.annotation.SendTo;

/** Sends a purchase and prints its invoice. Nothing here depends on the broker. */
@SpringBootApplication
public class Billing {
  @JmsListener(destination = "example.purchases")
  @SendTo("example.invoices")
  String bill(String purchase) {
    return "invoice for " + purchase;
  }

  public static void main(String[] arguments) {
    try (var context = SpringApplication.run(Billing.class, arguments)) {
      JmsTemplate template = context.getBean(JmsTemplate.class);
      template.convertAndSend("example.purchases", "two teas");
      System.out.println(template.receiveAndConvert("example.invoices"));
    }
  }
}
