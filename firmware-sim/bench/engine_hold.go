package bench

import (
	"context"
	"errors"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// startupSettleTime is the delay between the broker's start and the baseline memory sample.
const startupSettleTime = 3 * time.Second

func (r *benchmarkRun) runHold(ctx context.Context) error {
	c := r.newClientGroup(ctx)
	defer c.close()
	if err := r.runIdlePhase(c, "waiting for baseline memory", min(startupSettleTime, r.Duration)+r.ExtraSettleTime); err != nil {
		return err
	}
	before, err := r.takeSample()
	if err != nil {
		return err
	}
	clients := make([]*mqttClient, r.Subscribers)
	err = r.runClientPhase(c, "connecting", len(clients), func(i int) (err error) {
		if clients[i], err = c.connectMQTT(formatSubscriberName(i), r.Persistent); err != nil {
			return err
		}
		if err := clients[i].subscribe(formatDeviceTopic(i, "cmd")); err != nil || !r.Persistent {
			return err
		}
		return clients[i].disconnect()
	})
	if err != nil {
		return err
	}
	r.result.Metrics[ConnectRate] = float64(len(clients)) / time.Since(before.at).Seconds()
	connected, err := r.takeSample()
	if err != nil {
		return err
	}
	if err := r.runIdlePhase(c, "holding", r.Duration); err != nil {
		return err
	}
	after, err := r.takeSample()
	if err != nil {
		return err
	}
	if r.pid != 0 {
		r.result.Metrics[BrokerCPU] = 100 * (after.broker.cpuTime - connected.broker.cpuTime).Seconds() / sampleInterval{connected, after}.seconds()
		r.result.Metrics[BaselineMemory] = float64(before.broker.residentBytes) / megabyte
		r.result.Metrics[ResidentMemory] = float64(after.broker.residentBytes) / megabyte
		r.result.Metrics[BytesPerClient] = float64(after.broker.residentBytes-before.broker.residentBytes) / float64(len(clients))
	}
	// Verify every client, since a broker that dropped some would report too little memory per
	// client.
	return r.runClientPhase(c, "checking", len(clients), func(i int) error {
		if !r.Persistent {
			return clients[i].ping()
		}
		cl, err := c.connectMQTT(formatSubscriberName(i), true)
		if err != nil {
			return err
		}
		if !cl.sessionPresent && cl.version != mqttcodec.V31 { // MQTT 3.1 has no Session Present flag.
			return errors.New("the broker lost the session of " + formatSubscriberName(i))
		}
		return cl.disconnect()
	})
}
