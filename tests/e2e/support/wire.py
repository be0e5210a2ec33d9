"""HTTP and server-sent events over a bare socket, for clients that misbehave on purpose."""

import http.client
import json
import socket


def strict_json(data):
    """Refuse what Python alone would let pass: NaN, Infinity, repeated keys and bad UTF-8."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
        return dict(pairs)

    return json.loads(data.decode(), parse_constant=refuse, object_pairs_hook=unique)


def head(method, path, *headers):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post(path, body):
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head("POST", path, f"Content-Length: {len(payload)}") + payload


class _Unclosed:
    """Lends a reader to http.client, which would close it after one reply."""

    def __init__(self, reader):
        self._reader = reader

    def makefile(self, _mode):
        return self

    def close(self):
        pass

    def flush(self):
        pass

    def __getattr__(self, name):
        return getattr(self._reader, name)


class Wire:
    """One connection to a server under test. A small `window` makes a slow reader felt at once."""

    def __init__(self, server, data=b"", window=None):
        self.socket = socket.socket()
        self.socket.settimeout(120)
        if window is not None:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", server.port))
        self.reader = self.socket.makefile("rb")
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def reply(self, method="POST"):
        """The next reply, read as far as its headers."""
        reply = http.client.HTTPResponse(_Unclosed(self.reader), method=method)
        reply.begin()
        return reply

    def json(self):
        """The next reply's status and body."""
        reply = self.reply()
        return reply.status, strict_json(reply.read())

    def events(self):
        """Each event of the next reply: decoded JSON, or "[DONE]"."""
        reply = self.reply()
        assert reply.status == 200, reply.read()
        assert reply.headers["Content-Type"] == "text/event-stream"
        while line := reply.readline():
            assert line.startswith((b"data: ", b": ping")) and reply.readline() == b"\n", line
            if line.startswith(b"data: "):
                yield "[DONE]" if line == b"data: [DONE]\n" else strict_json(line[6:])

    def is_closed(self):
        """Wait for the next byte, and tell whether the end came instead."""
        return self.reader.read(1) == b""


def completion(server, prompt, window=None, **fields):
    """Send a greedy completion that only `max_tokens` ends, and leave its reply unread."""
    body = {"prompt": prompt, "temperature": 0, "ignore_eos": True, **fields}
    return Wire(server, post("/v1/completions", body), window)
