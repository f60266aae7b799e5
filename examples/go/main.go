// Runs a command in a new sandbox of a tenant, prints its output as it comes, and exits as it did.
// It uses nothing of hutch's but the specification: proto-spec/wire.md and docs/api.md.
//
//	go run . acme uname -a
package main

import (
	"fmt"
	"io"
	"net"
	"os"

	"github.com/vmihailenco/msgpack/v5"
)

// The kinds of frame.
const (
	request = iota
	response
	notification
)

const stdoutStream, stderrStream = 1, 2

type params map[string]any

type failure struct {
	Code    string `msgpack:"code"`
	Message string `msgpack:"message"`
}

// A message may quote a guest, so it is escaped.
func (f *failure) Error() string { return fmt.Sprintf("%s: %q", f.Code, f.Message) }

// A client makes one call at a time.
type client struct {
	socket    net.Conn
	frames    *msgpack.Decoder
	lastID    uint32
	downloads map[uint32]io.Writer
}

// If the daemon has hung up, a write fails and the next read says why.
func (c *client) send(frame ...any) error {
	bytes, err := msgpack.Marshal(frame)
	if err == nil {
		_, _ = c.socket.Write(bytes)
	}
	return err
}

// call serves the downloads until the response comes, which is after all their data.
func (c *client) call(method string, p params, result any) error {
	c.lastID++
	if err := c.send(request, c.lastID, method, []params{p}); err != nil {
		return err
	}
	for {
		var kind, id uint32
		var failed *failure

		if _, err := c.frames.DecodeArrayLen(); err != nil {
			return fmt.Errorf("the connection to hutchd was lost: %w", err)
		}
		if err := c.frames.Decode(&kind); err != nil {
			return err
		}
		if kind == notification {
			if err := c.notified(); err != nil {
				return err
			}
			continue
		}
		if err := c.frames.DecodeMulti(&id, &failed); err != nil {
			return err
		}
		if failed != nil {
			return failed
		}
		return c.frames.Decode(result)
	}
}

// notified reads the rest of a notification.
func (c *client) notified() error {
	method, err := c.frames.DecodeString()
	if err != nil {
		return err
	}
	switch method {
	case "stream.data":
		var body [1]struct {
			Stream uint32 `msgpack:"stream"`
			Data   []byte `msgpack:"data"`
		}
		if err := c.frames.Decode(&body); err != nil {
			return err
		}
		stream, data := body[0].Stream, body[0].Data
		if _, err := c.downloads[stream].Write(data); err != nil {
			return err
		}
		// Without more credit, the command would stop after 256 KiB.
		return c.send(notification, "stream.credit", []params{{"stream": stream, "bytes": len(data)}})
	case "rpc.error":
		var body [1]failure
		if err := c.frames.Decode(&body); err != nil {
			return err
		}
		return &body[0]
	default:
		return c.frames.Skip()
	}
}

func run(tenant string, argv []string) (exitCode int, err error) {
	path := os.Getenv("HUTCH_SOCKET")
	if path == "" {
		path = "/run/hutch/hutch.sock"
	}
	socket, err := net.Dial("unix", path)
	if err != nil {
		return 0, err
	}
	defer socket.Close() // An ephemeral sandbox ends with its connection.

	c := client{
		socket:    socket,
		frames:    msgpack.NewDecoder(socket),
		downloads: map[uint32]io.Writer{stdoutStream: os.Stdout, stderrStream: os.Stderr},
	}
	var sandbox struct {
		ID string `msgpack:"id"`
	}
	var outcome struct {
		ExitCode int `msgpack:"exit_code"`
	}

	if err := c.call("connection.assume", params{"tenant": tenant}, &struct{}{}); err != nil {
		return 0, err
	}
	if err := c.call("sandbox.create", params{"ephemeral": true}, &sandbox); err != nil {
		return 0, err
	}
	err = c.call("process.run", params{
		"sandbox":       sandbox.ID,
		"argv":          argv,
		"stdout_stream": stdoutStream,
		"stderr_stream": stderrStream,
	}, &outcome)
	return outcome.ExitCode, err
}

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: run TENANT PROGRAM [ARGUMENT...]")
		os.Exit(125)
	}
	exitCode, err := run(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "run:", err)
		exitCode = 125
	}
	os.Exit(exitCode)
}
