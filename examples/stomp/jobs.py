"""Queues a job over STOMP, fails it once, and finishes it when it comes again."""

import queue
import sys

import stomp
from stomp.utils import Frame

JOBS = "/queue/example.jobs"


class Inbox(stomp.ConnectionListener):
    def __init__(self) -> None:
        self.frames: queue.Queue[Frame] = queue.Queue()

    def on_message(self, frame: Frame) -> None:
        self.frames.put(frame)


def main(host: str = "127.0.0.1", port: str = "61613") -> None:
    inbox = Inbox()
    connection = stomp.Connection12([(host, int(port))])
    connection.set_listener("inbox", inbox)
    connection.connect(wait=True)

    # The queue is created by the first send, and keeps the job until it is acked.
    connection.send(JOBS, "resize photo.png", "text/plain", persistent="true")
    connection.subscribe(JOBS, id="worker", ack="client-individual")

    job = inbox.frames.get(timeout=30)
    print(f"{job.body}: failed, giving it back")
    connection.nack(job.headers["ack"])

    job = inbox.frames.get(timeout=30)
    print(f"{job.body}: done")
    connection.ack(job.headers["ack"])
    # With a receipt, this waits until the broker has dealt with every earlier frame.
    connection.disconnect(receipt="goodbye")


if __name__ == "__main__":
    main(*sys.argv[1:])
