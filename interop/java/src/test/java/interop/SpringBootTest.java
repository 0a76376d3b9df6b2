package interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;

/** Spring Boot's JmsTemplate and JmsListener, given only a connection factory. */
class SpringBootTest extends JmsFixture {
  enum Pooling { NONE, CACHED, POOLED }

  @EnableAutoConfiguration
  static class Application {
    final BlockingQueue<String> handled = new LinkedBlockingQueue<>();
    private final AtomicBoolean failedOnce = new AtomicBoolean();

    @JmsListener(destination = "jobs")
    void work(String job) {
      if (job.equals("flaky") && !failedOnce.getAndSet(true)) {
        throw new IllegalStateException("the first attempt fails");
      }
      handled.add(job);
    }

    @JmsListener(destination = "shouts")
    String shout(String words) {
      return words + "!";
    }
  }

  private ConfigurableApplicationContext start(Pooling pooling) {
    JmsConnectionFactory plain = new JmsConnectionFactory(broker.url());
    return new SpringApplicationBuilder(Application.class)
        .properties("spring.main.banner-mode=off")
        .initializers((GenericApplicationContext context) -> {
          switch (pooling) {
            case NONE -> context.registerBean(ConnectionFactory.class, () -> plain);
            case CACHED -> context.registerBean(CachingConnectionFactory.class, () -> new CachingConnectionFactory(plain));
            case POOLED -> context.registerBean(JmsPoolConnectionFactory.class, () -> {
              JmsPoolConnectionFactory pool = new JmsPoolConnectionFactory();
              pool.setConnectionFactory(plain);
              return pool;
            }, definition -> definition.setDestroyMethodName("stop"));
          }
        })
        .run();
  }

  @ParameterizedTest
  @EnumSource
  void aListenerGetsEachMessageOnceAndAFailedOneAgain(Pooling pooling) throws Exception {
    try (ConfigurableApplicationContext context = start(pooling)) {
      JmsTemplate template = context.getBean(JmsTemplate.class);
      List<String> jobs = new ArrayList<>(List.of(numbers(20)));
      jobs.add(10, "flaky");
      jobs.forEach(job -> template.convertAndSend("jobs", job));
      for (String job : jobs) {
        assertEquals(job, take(context.getBean(Application.class).handled));
      }
    }
    expectOnly(QUEUE);
    expectOnly(new JmsQueue("DLQ"));
  }

  @ParameterizedTest
  @EnumSource
  void theTemplateReceivesAndRequests(Pooling pooling) throws Exception {
    try (ConfigurableApplicationContext context = start(pooling)) {
      JmsTemplate template = context.getBean(JmsTemplate.class);
      template.convertAndSend("inbox", "a");
      template.convertAndSend("inbox", Map.of("b", 2));
      assertEquals("a", template.receiveAndConvert("inbox"));
      assertEquals(Map.of("b", 2), template.receiveAndConvert("inbox"));
      for (String words : List.of("hello", "again")) {
        Message reply = template.sendAndReceive("shouts", session -> session.createTextMessage(words));
        assertEquals(words + "!", reply.getBody(String.class));
      }
    }
  }
}
