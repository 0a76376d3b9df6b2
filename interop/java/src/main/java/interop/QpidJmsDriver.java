package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.ToNumberPolicy;
import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Base64;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.message.JmsMessage;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.apache.qpid.jms.provider.amqp.message.AmqpJmsMessageFacade;
import org.apache.qpid.proton.amqp.Symbol;

/** The driver for Qpid JMS. An instance is one connection; docs/interop.md describes the line protocol. */
public final class QpidJmsDriver {
  record Address(String address, String kind) {}

  record Content(String body, boolean text, String contentType, boolean durable, Integer priority, Address replyTo,
      String correlation, String group, int groupSequence, long expires, Map<String, Object> properties,
      String id, String subject, long created, long deliverAt, boolean redelivered) {}

  record Request(int id, String operation, int connection, String url, String authorityFile, String user,
      String password, String clientId, boolean manual, Address destination, String selector, String durableName,
      List<Content> messages, int token, boolean refuse) {}

  private static final Gson JSON = new GsonBuilder().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).create();
  private static final PrintStream OUTPUT = new PrintStream(System.out, true, UTF_8);
  private static final Map<String, String> SCHEMES = Map.of("tcp", "amqp", "tls", "amqps", "ws", "amqpws", "wss", "amqpwss");
  private static final Map<Integer, QpidJmsDriver> CONNECTIONS = new ConcurrentHashMap<>();

  private final Request login;
  private final Connection connection;
  private final Session sending;
  private final List<Message> received = new CopyOnWriteArrayList<>();
  private TemporaryQueue temporary;

  public static void main(String[] arguments) throws IOException {
    ExecutorService threads = Executors.newCachedThreadPool();
    try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      input.lines().forEach(line -> threads.execute(() -> handle(JSON.fromJson(line, Request.class))));
    }
    System.exit(0);
  }

  private static void handle(Request request) {
    Map<String, Object> line = new HashMap<>(Map.of("id", request.id));
    QpidJmsDriver driver = CONNECTIONS.get(request.connection);
    try {
      switch (request.operation) {
        case "ping" -> new JmsConnectionFactory();
        case "connect" -> CONNECTIONS.put(request.connection, new QpidJmsDriver(request));
        case "subscribe" -> driver.subscribe(driver.toJms(request.destination), request.selector, request.durableName);
        case "temporary" -> line.put("destination", driver.subscribeTemporary());
        case "send" -> line.put("message", driver.send(driver.toJms(request.destination), request.messages, null));
        case "answer" -> driver.answer(driver.received.get(request.token - 1), request.messages);
        case "settle" -> settle(driver.received.get(request.token - 1), request.refuse);
        case "close" -> CONNECTIONS.remove(request.connection).connection.close();
        default -> throw new IllegalArgumentException("unknown operation " + request.operation);
      }
    } catch (Exception failure) {
      line.put("error", failure.toString());
    }
    write(line);
  }

  private static void write(Map<String, Object> line) {
    OUTPUT.println(JSON.toJson(line));
  }

  private QpidJmsDriver(Request login) throws JMSException, GeneralSecurityException, IOException {
    this.login = login;
    String scheme = URI.create(login.url).getScheme();
    JmsConnectionFactory factory = new JmsConnectionFactory(SCHEMES.get(scheme) + login.url.substring(scheme.length()));
    if (login.authorityFile != null) {
      factory.setSslContext(trusting(login.authorityFile));
    }
    factory.setClientID(login.clientId);
    connection = factory.createConnection(login.user, login.password);
    connection.setExceptionListener(this::fail);
    sending = connection.createSession();
    connection.start();
  }

  private static SSLContext trusting(String file) throws GeneralSecurityException, IOException {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (InputStream input = new FileInputStream(file)) {
      store.setCertificateEntry("authority", CertificateFactory.getInstance("X.509").generateCertificate(input));
    }
    TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(store);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }

  private void fail(JMSException failure) {
    write(Map.of("connection", login.connection, "error", failure.toString()));
  }

  private void subscribe(Destination source, String selector, String durableName) throws JMSException {
    int individualAcknowledge = 101;
    Session session = connection.createSession(login.manual ? individualAcknowledge : Session.AUTO_ACKNOWLEDGE);
    MessageConsumer consumer = durableName == null
        ? session.createConsumer(source, selector)
        : session.createDurableConsumer((Topic) source, durableName, selector, false);
    consumer.setMessageListener(message -> {
      try {
        received.add(message);
        write(Map.of("connection", login.connection, "token", received.size(), "message", fromJms(message)));
      } catch (JMSException failure) {
        fail(failure);
      }
    });
  }

  private Address subscribeTemporary() throws JMSException {
    temporary = sending.createTemporaryQueue();
    subscribe(temporary, null, null);
    return fromJms(temporary);
  }

  private void answer(Message request, List<Content> reply) throws JMSException {
    if (request.getJMSReplyTo() == null) {
      throw new JMSException("the request has no JMSReplyTo");
    }
    send(request.getJMSReplyTo(), reply, request.getJMSCorrelationID());
  }

  /** Returns what JMS has stamped on the last message. */
  private Map<String, Object> send(Destination target, List<Content> contents, String correlation) throws JMSException {
    Map<String, Object> stamps = null;
    try (MessageProducer producer = sending.createProducer(target)) {
      for (Content content : contents) {
        Message message = toJms(content);
        message.setJMSCorrelationID(correlation == null ? content.correlation : correlation);
        producer.setDeliveryDelay(content.deliverAt == 0 ? 0 : Math.max(1, content.deliverAt - System.currentTimeMillis()));
        producer.send(message, content.durable ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT,
            content.priority == null ? Message.DEFAULT_PRIORITY : content.priority,
            content.expires == 0 ? Message.DEFAULT_TIME_TO_LIVE : content.expires - System.currentTimeMillis());
        stamps = Map.of("id", message.getJMSMessageID(), "created", message.getJMSTimestamp(),
            "deliverAt", message.getJMSDeliveryTime());
      }
    }
    return stamps;
  }

  private static void settle(Message message, boolean refuse) throws JMSException {
    message.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE,
        refuse ? JmsMessageSupport.MODIFIED_FAILED : JmsMessageSupport.ACCEPTED);
    message.acknowledge();
  }

  private Destination toJms(Address address) throws JMSException {
    return switch (address.kind) {
      case "queue" -> sending.createQueue(address.address);
      case "topic" -> sending.createTopic(address.address);
      default -> temporary;
    };
  }

  private static Address fromJms(Destination destination) throws JMSException {
    if (destination instanceof Queue queue) {
      return new Address(queue.getQueueName(), queue instanceof TemporaryQueue ? "temporary-queue" : "queue");
    }
    return destination instanceof Topic topic ? new Address(topic.getTopicName(), "topic") : null;
  }

  private Message toJms(Content content) throws JMSException {
    byte[] body = Base64.getDecoder().decode(content.body == null ? "" : content.body);
    Message message = content.text ? sending.createTextMessage(new String(body, UTF_8)) : sending.createBytesMessage();
    if (message instanceof BytesMessage bytes) {
      bytes.writeBytes(body);
    }
    message.setJMSType(content.subject);
    if (content.contentType != null) {
      facade(message).setContentType(Symbol.valueOf(content.contentType));
    }
    if (content.replyTo != null) {
      message.setJMSReplyTo(toJms(content.replyTo));
    }
    if (content.group != null) {
      message.setStringProperty("JMSXGroupID", content.group);
      message.setIntProperty("JMSXGroupSeq", content.groupSequence);
    }
    if (content.properties != null) {
      for (Map.Entry<String, Object> property : content.properties.entrySet()) {
        message.setObjectProperty(property.getKey(), property.getValue());
      }
    }
    return message;
  }

  private static Content fromJms(Message message) throws JMSException {
    byte[] body = message instanceof TextMessage text && text.getText() != null
        ? text.getText().getBytes(UTF_8)
        : message.getBody(byte[].class);
    Map<String, Object> properties = new HashMap<>();
    for (Enumeration<?> names = message.getPropertyNames(); names.hasMoreElements(); ) {
      String name = (String) names.nextElement();
      Object value = message.getObjectProperty(name);
      // Proton-J's unsigned numbers would otherwise be written as objects.
      properties.put(name, value instanceof Number number ? number.doubleValue() : value);
    }
    Symbol contentType = facade(message).getContentType();
    return new Content(body == null ? null : Base64.getEncoder().encodeToString(body), message instanceof TextMessage,
        contentType == null ? null : contentType.toString(), message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT,
        message.getJMSPriority(), fromJms(message.getJMSReplyTo()), message.getJMSCorrelationID(),
        message.getStringProperty("JMSXGroupID"),
        message.propertyExists("JMSXGroupSeq") ? message.getIntProperty("JMSXGroupSeq") : 0,
        message.getJMSExpiration(), properties, message.getJMSMessageID(), message.getJMSType(),
        message.getJMSTimestamp(), message.getJMSDeliveryTime(), message.getJMSRedelivered());
  }

  /** JMS has no call for the content type, so it is reached through Qpid's own class. */
  private static AmqpJmsMessageFacade facade(Message message) {
    return (AmqpJmsMessageFacade) ((JmsMessage) message).getFacade();
  }
}
