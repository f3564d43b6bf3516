package bench

import (
	"fmt"
	"net"
	"time"
)

// A read buffer starts small, to save memory with many idle clients, and doubles each time a read
// fills it.
const (
	minReadBufferBytes = 256
	maxReadBufferBytes = 256 << 10
)

var epoch = time.Now()

// sinceEpoch reads only the monotonic clock, which is cheaper than time.Now.
func sinceEpoch() time.Duration { return time.Since(epoch) }

// bufferedConn is a connection whose input is parsed in place. The replies to all packets of one
// read are batched into one write.
type bufferedConn struct {
	conn         net.Conn
	buf          []byte
	start, end   int           // buf[start:end] is read and not yet parsed
	out          []byte        // sent before the next read
	lastReadTime time.Duration // sinceEpoch when the latest read returned
}

func (c *bufferedConn) unread() []byte { return c.buf[c.start:c.end] }

func (c *bufferedConn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.conn.Write(c.out)
	c.out = c.out[:0]
	return err
}

// readMore flushes the output, grows the buffer to at least size bytes, and reads once. It
// invalidates all slices of the buffer returned earlier.
func (c *bufferedConn) readMore(size int) error {
	if err := c.flush(); err != nil {
		return err
	}
	unread := c.unread()
	if c.end == len(c.buf) {
		size = max(size, minReadBufferBytes, min(2*len(c.buf), maxReadBufferBytes))
	}
	if size > len(c.buf) {
		c.buf = make([]byte, size)
	}
	c.start, c.end = 0, copy(c.buf, unread)
	n, err := c.conn.Read(c.buf[c.end:])
	c.end, c.lastReadTime = c.end+n, sinceEpoch()
	if n == 0 && err != nil {
		return fmt.Errorf("the connection was closed: %w", err)
	}
	return nil
}

// receiveHandler handles the packets that a client receives. An error stops the client's read loop.
type receiveHandler interface {
	// handleMessage is called for each delivery with its topic or routing key, a prefix of the
	// payload that covers the sequence number, the payload size, and the time of the read.
	handleMessage(topic, payloadPrefix []byte, size int, at time.Duration) error
	// handleAcks is called when the next n published messages have been acknowledged.
	handleAcks(n int) error
}

// client is a connection of either protocol.
type client interface {
	// preparePublisher configures the client for at most inFlight unacknowledged messages.
	preparePublisher(inFlight int) error
	// appendPublish appends an encoded message to dst, and returns the offset of its payload in the
	// result.
	appendPublish(dst []byte, topic string, packetID uint16, payload []byte) (out []byte, payloadOffset int)
	// write may be called concurrently with runReadLoop.
	write(encoded []byte) error
	// subscribe creates a subscription or queue binding for an MQTT topic filter.
	subscribe(filter string) error
	// unsubscribe removes the subscription or binding for filter.
	unsubscribe(filter string) error
	// startConsuming starts the delivery of queued messages.
	startConsuming() error
	// deleteBrokerState deletes the client's queue or session, and closes the connection.
	deleteBrokerState() error
	// runReadLoop passes incoming packets to the handler until an error occurs.
	runReadLoop(receiveHandler) error
}

func (c *bufferedConn) write(encoded []byte) error {
	_, err := c.conn.Write(encoded)
	return err
}
