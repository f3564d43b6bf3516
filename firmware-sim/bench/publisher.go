package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// sequenceSize is the length of the sequence number at the start of a payload. A shorter payload
// has no sequence number.
const sequenceSize = 8

// publisher sends one device's messages, one window per write. It encodes each window once, and
// patches the sequence numbers and topics in place before each write.
type publisher struct {
	set           *publisherSet
	client        client
	windows       []window      // ring of Depth windows
	freeWindows   chan struct{} // semaphore with one token per window that is not in flight
	device        int
	payloadOffset int          // offset of the payload in an encoded message
	siteOffset    int          // offset of the topic's site level in an encoded message
	acks          windowCursor // owned by the read loop's goroutine
}

type window struct {
	encoded         []byte
	sentAt          atomic.Int64 // a sinceEpoch value
	pendingReleases atomic.Int32 // releaseWindow calls remaining until the window is complete
}

// windowCursor maps one publisher's consecutive messages to windows, without a division per
// message.
type windowCursor struct {
	nextSequence     uint64 // the next expected sequence number
	messagesInWindow int32  // messages so far in the current window
	windowIndex      int32  // index of the current window
}

// advance counts one message, and returns the index of the window that it completes, if any.
func (c *windowCursor) advance(w *Workload) (windowIndex int32, complete bool) {
	c.nextSequence++
	c.messagesInWindow++
	if int(c.messagesInWindow) < w.Window {
		return 0, false
	}
	windowIndex = c.windowIndex
	c.messagesInWindow = 0
	c.windowIndex++
	if int(c.windowIndex) == w.Depth {
		c.windowIndex = 0
	}
	return windowIndex, true
}

// makeRandomPayload returns size incompressible bytes.
func makeRandomPayload(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // ChaCha8.Read never fails.
	return payload
}

func newPublisher(set *publisherSet, c client, device int, payload []byte) *publisher {
	p := &publisher{set: set, client: c, device: device, windows: make([]window, set.Depth), freeWindows: make(chan struct{}, set.Depth)}
	topic := set.formatTopic(device, 0)
	firstMessage, payloadOffset := c.appendPublish(nil, topic, 1, payload)
	p.payloadOffset, p.siteOffset = payloadOffset, bytes.Index(firstMessage, []byte("site"))+len("site/")
	for i := range p.windows {
		encoded := make([]byte, 0, len(firstMessage)*set.Window)
		for j := range set.Window {
			encoded, _ = c.appendPublish(encoded, topic, uint16(1+i*set.Window+j), payload)
		}
		p.windows[i].encoded = encoded
		p.freeWindows <- struct{}{}
	}
	return p
}

// run sends windowCount windows, or fewer if sendCtx is done, and waits until all are complete. If
// period is positive, it sends one window per period, starting after offset.
func (p *publisher) run(sendCtx context.Context, c *clientGroup, windowCount int, offset, period time.Duration) error {
	timer, nextSendTime := time.NewTimer(offset), sinceEpoch()+offset
	defer timer.Stop()
	for n := 0; n < windowCount && sendCtx.Err() == nil; n++ {
		if period > 0 {
			timer.Reset(nextSendTime - sinceEpoch())
			nextSendTime += period
			if !receiveOrCancel(sendCtx, timer.C) {
				break
			}
		}
		if !receiveOrCancel(c.ctx, p.freeWindows) {
			return nil
		}
		if err := p.sendWindow(c, n); err != nil {
			return err
		}
	}
	for range p.windows {
		receiveOrCancel(c.ctx, p.freeWindows)
	}
	return nil
}

// receiveOrCancel receives a value from ch. It returns false if ctx is done first.
func receiveOrCancel[T any](ctx context.Context, ch <-chan T) bool {
	select {
	case <-ch:
		return true
	case <-ctx.Done():
		return false
	}
}

func (p *publisher) sendWindow(c *clientGroup, windowNumber int) error {
	set, w := p.set, &p.windows[windowNumber%len(p.windows)]
	sequence, stride := uint64(windowNumber)*uint64(set.Window), len(w.encoded)/set.Window
	for offset := 0; offset < len(w.encoded); offset += stride {
		if set.Payload >= sequenceSize {
			binary.BigEndian.PutUint64(w.encoded[offset+p.payloadOffset:], sequence)
		}
		if set.Topics > 1 {
			putSiteLevel(w.encoded[offset+p.siteOffset:], uint32(sequence%uint64(set.Topics)))
		}
		sequence++
	}
	w.pendingReleases.Store(set.releasesPerWindow)
	w.sentAt.Store(int64(sinceEpoch()))
	set.startedCount.Add(int64(set.Window))
	if set.Reconnect {
		return p.sendOnNewConnection(c, w.encoded)
	}
	return p.client.write(w.encoded)
}

// sendOnNewConnection connects, sends the encoded window, waits for its acknowledgements, and
// disconnects.
func (p *publisher) sendOnNewConnection(c *clientGroup, encoded []byte) error {
	cl, err := c.connectMQTT(formatPublisherName(p.device), c.Persistent)
	if err == nil {
		err = cl.publishAndWait(encoded, c.Window)
	}
	if err == nil && c.QoS > 0 {
		err = p.releaseWindow(0)
	}
	if err != nil {
		return err
	}
	return c.disconnectClient(cl)
}

// releaseWindow records that one subscriber has received the whole window, or that the broker has
// acknowledged it. The last release frees the window for reuse.
func (p *publisher) releaseWindow(index int32) error {
	remaining := p.windows[index].pendingReleases.Add(-1)
	switch {
	case remaining < 0:
		return errors.New("more messages were delivered or acknowledged than were sent")
	case remaining == 0:
		p.set.completedCount.Add(int64(p.set.Window))
		p.freeWindows <- struct{}{}
	}
	return nil
}

func (p *publisher) handleAcks(n int) error {
	for range n {
		if index, complete := p.acks.advance(p.set.Workload); complete {
			if err := p.releaseWindow(index); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *publisher) handleMessage(topic, _ []byte, _ int, _ time.Duration) error {
	return fmt.Errorf("a publisher received a message on %q", topic)
}
