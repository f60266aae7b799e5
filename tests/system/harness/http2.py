"""An HTTP/2 client that sends whatever headers it is given."""

from collections import defaultdict
from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection


@dataclass
class Stream:
    headers: dict = field(default_factory=dict)  # and trailers
    body: bytes = b""
    ended: bool = False
    reset: bool = False

    @property
    def status(self):
        return int(self.headers.get(":status", 0))

    @property
    def text(self):
        return self.body.decode()


class Http2:
    def __init__(self, guest, name, port=443):
        self.socket = guest.https(name, port, ("h2",))
        assert self.socket.selected_alpn_protocol() == "h2"
        lax = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.h2 = H2Connection(H2Configuration(header_encoding="utf-8", **lax))
        self.h2.initiate_connection()
        self.streams = defaultdict(Stream)

    def flush(self):
        if data := self.h2.data_to_send():
            self.socket.sendall(data)

    def begin(self, authority, path="/", method="GET", headers=(), end=True):
        id = self.h2.get_next_available_stream_id()
        start = {":method": method, ":scheme": "https", ":authority": authority, ":path": path}
        fields = [(name, value) for name, value in start.items() if value] + list(headers)
        self.h2.send_headers(id, fields, end_stream=end)
        self.flush()
        return id

    def send(self, id, data, end=False):
        self.h2.send_data(id, data, end_stream=end)
        self.flush()

    def note(self, event):
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                self.streams[event.stream_id].headers.update(event.headers)
            case events.DataReceived():
                self.streams[event.stream_id].body += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.StreamEnded():
                self.streams[event.stream_id].ended = True
            case events.StreamReset():
                self.streams[event.stream_id].reset = True

    def wait(self, id, condition=lambda stream: stream.ended):
        stream = self.streams[id]
        while not condition(stream) and not stream.reset:
            if not (data := self.socket.recv(1 << 16)):
                raise ConnectionResetError("the HTTP/2 connection has closed")
            for event in self.h2.receive_data(data):
                self.note(event)
            self.flush()
        return stream

    def get(self, *args, **options):
        return self.wait(self.begin(*args, **options))
