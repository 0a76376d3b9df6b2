package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The built binary, running on a free port. */
final class Broker implements AutoCloseable {
  private static final String CONFIGURATION = """
      max-message-size: 4MiB
      address-settings:
        - match: "missing.#"
          auto-create-addresses: false
          auto-create-queues: false
        - match: "full.#"
          max-size-messages: 2
          address-full-policy: FAIL
        - match: "single.#"
          default-max-consumers: 1
        - match: "poison.#"
          max-delivery-attempts: 3
          dead-letter-address: poisoned
        - match: "perishable.#"
          expiry-address: perished
      addresses:
        - name: perished
          anycast:
            - name: perished
      """;

  private final Path directory;
  private URI url = URI.create("tcp://127.0.0.1:0");
  private Process process;

  Broker(Path directory) throws IOException {
    this.directory = directory;
    Files.writeString(directory.resolve("trivium.yaml"), CONFIGURATION);
    start();
  }

  String url() {
    return "amqp://" + url.getAuthority();
  }

  void start() throws IOException {
    Path log = directory.resolve("log");
    process = new ProcessBuilder(System.getProperty("trivium.binary"), "run", "--config", "trivium.yaml",
        "--data", "data", "--listen", url.toString(), "--admin", "off")
        .directory(directory.toFile()).redirectError(log.toFile()).start();
    BufferedReader output = process.inputReader(UTF_8);
    for (String line; (line = output.readLine()) != null; ) {
      Matcher bound = Pattern.compile("tcp://[\\d.]+:\\d+").matcher(line);
      if (bound.find()) {
        url = URI.create(bound.group());
      }
      if (line.startsWith("Trivium is ready")) {
        return;
      }
    }
    throw new IOException("the broker did not start: " + Files.readString(log));
  }

  void kill() {
    process.toHandle().destroyForcibly();
    process.onExit().join();
  }

  @Override
  public void close() {
    process.toHandle().destroy();
    process.onExit().join();
  }
}
