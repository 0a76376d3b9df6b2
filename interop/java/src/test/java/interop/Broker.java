package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;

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
  private final Socket reservation = new Socket();
  private final String address;
  private Process process;

  Broker(Path directory) throws IOException {
    this.directory = directory;
    Files.writeString(directory.resolve("trivium.yaml"), CONFIGURATION);
    // On Linux, a socket that is bound and does not listen keeps the port for the broker through a restart.
    reservation.setReuseAddress(true);
    reservation.bind(new InetSocketAddress("127.0.0.1", 0));
    address = "127.0.0.1:" + reservation.getLocalPort();
    if (!System.getProperty("os.name").equals("Linux")) {
      reservation.close();
    }
    start();
  }

  String url() {
    return "amqp://" + address;
  }

  void start() throws IOException {
    Path log = directory.resolve("log");
    process = new ProcessBuilder(System.getProperty("trivium.binary"), "run", "--config", "trivium.yaml",
        "--data", "data", "--listen", "tcp://" + address, "--admin", "off")
        .directory(directory.toFile()).redirectError(log.toFile()).start();
    if (process.inputReader(UTF_8).lines().noneMatch(line -> line.startsWith("Trivium is ready"))) {
      throw new IOException("the broker did not start: " + Files.readString(log));
    }
  }

  void kill() {
    process.toHandle().destroyForcibly();
    process.onExit().join();
  }

  void stop() {
    process.toHandle().destroy();
    process.onExit().join();
  }

  @Override
  public void close() throws IOException {
    stop();
    reservation.close();
  }
}
