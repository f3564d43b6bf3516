package sim

import (
	"errors"
	"fmt"
	"sync"
)

// Counts holds the counters of a fleet and a backend.
type Counts struct {
	Online           int // devices that are connected now
	LinksDropped     int // connections that a device reset without a DISCONNECT
	SessionsLost     int // reconnects at which the broker no longer had the session
	Acknowledged     int // readings with a PUBACK or PUBREC
	CommandsReceived int // commands that reached a device

	BackendOnline     bool
	Received          int // distinct readings that reached the backend
	Missing           int // readings that are acknowledged and not received
	AllowedDuplicates int // duplicates at QoS 1, or with the redelivered flag
	QoS2Duplicates    int // duplicates at QoS 2 without the redelivered flag
	Wills             int
	CommandsSent      int

	LastError error // the cause of the latest connection failure
}

// Validate checks the counts of a finished run. It returns an error if no reading was acknowledged,
// an acknowledged one is missing, or a QoS 2 one was duplicated.
func (c Counts) Validate() error {
	var errs []error
	if c.Acknowledged == 0 {
		errs = append(errs, errors.New("the broker acknowledged no reading"))
	}
	if c.Missing > 0 {
		errs = append(errs, fmt.Errorf("%d of %d acknowledged readings never reached the backend", c.Missing, c.Acknowledged))
	}
	if c.QoS2Duplicates > 0 {
		errs = append(errs, fmt.Errorf("%d QoS 2 readings were duplicated without the redelivered flag", c.QoS2Duplicates))
	}
	if len(errs) > 0 && c.LastError != nil {
		errs = append(errs, fmt.Errorf("last connection failure: %w", c.LastError))
	}
	return errors.Join(errs...)
}

// DeliveryTracker matches acknowledged readings with delivered ones; either event may come first. It is safe
// for concurrent use, and the zero value is ready to use.
type DeliveryTracker struct {
	mu      sync.Mutex
	counts  Counts
	bitmaps map[bitmapKey]*sequenceBitmap
}

// sequenceBitmap has one bit per field for each of 64 consecutive readings of one device.
type sequenceBitmap struct{ acknowledged, received uint64 }

type bitmapKey struct {
	bootID     uint32
	device     int
	blockIndex uint64
}

// Counts returns a snapshot of the counters.
func (t *DeliveryTracker) Counts() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

func (t *DeliveryTracker) updateCounts(modify func(*Counts)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	modify(&t.counts)
}

// findBit returns the bitmap and bit mask of r, and allocates the bitmap on first use. The caller
// must hold t.mu.
func (t *DeliveryTracker) findBit(r reading) (bitmap *sequenceBitmap, bit uint64) {
	key := bitmapKey{r.BootID, r.Device, r.Seq / 64}
	if t.bitmaps == nil {
		t.bitmaps = map[bitmapKey]*sequenceBitmap{}
	}
	if t.bitmaps[key] == nil {
		t.bitmaps[key] = new(sequenceBitmap)
	}
	return t.bitmaps[key], 1 << (r.Seq % 64)
}

func (t *DeliveryTracker) recordAck(r reading) {
	t.updateCounts(func(c *Counts) {
		bitmap, bit := t.findBit(r)
		if bitmap.acknowledged&bit != 0 {
			return
		}
		bitmap.acknowledged |= bit
		c.Acknowledged++
		if bitmap.received&bit == 0 {
			c.Missing++
		}
	})
}

func (t *DeliveryTracker) recordDelivery(r reading, redelivered bool) {
	t.updateCounts(func(c *Counts) {
		bitmap, bit := t.findBit(r)
		switch {
		case bitmap.received&bit == 0:
			bitmap.received |= bit
			c.Received++
			if bitmap.acknowledged&bit != 0 {
				c.Missing--
			}
		case r.QoS == 2 && !redelivered:
			c.QoS2Duplicates++
		default:
			c.AllowedDuplicates++
		}
	})
}
