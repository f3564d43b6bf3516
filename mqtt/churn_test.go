package mqtt

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

// device follows the receiver's side of the protocol, and remembers across
// connections what firmware would.
type device struct {
	*client
	id              string
	unreleased      map[uint16]bool
	receivedNumbers []int
}

// respond answers what has arrived, but each packet only with a probability.
func (d *device) respond(rng *rand.Rand, responseProbability float64) (received bool) {
	d.publishes = nil
	lines := d.read()
	var answers []appender
	for _, line := range lines {
		if rng.Float64() > responseProbability {
			d.send(answers...).dropConnection()
			d.client = nil
			return true
		}
		var id uint16
		if n, _ := fmt.Sscanf(line, "PUBREL #%d", &id); n == 1 {
			delete(d.unreleased, id)
			answers = append(answers, pubcomp(id))
		} else if line[0] == 't' {
			answers = append(answers, d.receivePublish(d.publishes[0]))
			d.publishes = d.publishes[1:]
		}
	}
	d.send(answers...)
	return len(lines) > 0
}

func (d *device) receivePublish(p mqttcodec.Publish) appender {
	if !d.unreleased[p.PacketID] {
		d.receivedNumbers = append(d.receivedNumbers, must.Get(strconv.Atoi(string(p.Payload))))
	}
	if p.QoS == 1 {
		return puback(p.PacketID)
	}
	d.unreleased[p.PacketID] = true
	return pubrec(p.PacketID)
}

// Clients disconnect and the broker crashes at random. Even numbers are published at
// QoS 2 and must arrive exactly once; odd numbers at least once.
func TestNothingIsLostUnderChurn(t *testing.T) {
	for seed := range uint64(6) {
		runWithBroker(t, func(t *testing.T, b *fixture) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var devices []*device
			for i, filter := range []string{"t", "$share/g/t", "$share/g/t"} {
				id := fmt.Sprint("d", i)
				devices = append(devices, &device{b.connect(id, persistent).subscribe(filter, 2), id, map[uint16]bool{}, nil})
			}
			round := func(responseProbability float64) (received bool) {
				for _, d := range devices {
					if d.client == nil || d.closed {
						d.client = b.sendConnect(d.id, persistent, withProperty(mqttcodec.ReceiveMaximum, 1+rng.Uint32N(12)))
					}
					received = d.respond(rng, responseProbability) || received
				}
				return received
			}
			p, n := b.connect("p"), 0
			for range 80 {
				for range rng.IntN(6) {
					p.publish("t", strconv.Itoa(n), byte(2-n%2))
					n++
				}
				round(0.9)
				if rng.IntN(25) == 0 {
					b.crash()
					p = b.connect("p")
				}
			}
			for round(1) {
				continue
			}
			for _, actual := range [][]int{devices[0].receivedNumbers, append(devices[1].receivedNumbers, devices[2].receivedNumbers...)} {
				times := make([]int, n)
				for _, i := range actual {
					times[i]++
				}
				for i, count := range times {
					if count == 0 || i%2 == 0 && count > 1 {
						t.Fatalf("seed %d: message %d came %d times", seed, i, count)
					}
				}
			}
		})
	}
}
