package bench

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// startWrenMQ starts the real broker, with every listener.
func startWrenMQ(tb testing.TB) (*servertest.Broker, Broker) {
	pair, _ := transporttest.NewAuthority(tb).Issue("localhost", nil)
	server := servertest.Start(tb, func(c *config.Config) { c.TLSCert, c.TLSKey = pair.CertFile, pair.KeyFile })
	spec := "wrenmq"
	for _, p := range []config.Protocol{config.MQTT, config.MQTTS, config.WS, config.WSS, config.AMQP, config.AMQPS} {
		spec += "," + server.URL(p)
	}
	broker, err := ParseBroker(spec, endpoint.ConnectOptions{Insecure: true, Username: "guest", Password: "guest"})
	must.NoError(tb, err)
	return server, broker
}

func TestWideWorkloadsSendCountAndCleanUp(t *testing.T) {
	server, broker := startWrenMQ(t)
	for _, w := range WideWorkloads() {
		if err := w.validate(); err != nil {
			t.Errorf("%s: %v", w.Name, err)
		}
		w.Publishers = min(w.Publishers, 3)
		w.Subscribers = min(w.Subscribers, 3)
		w.Wildcards = min(w.Wildcards, 100)
		w.Payload = min(w.Payload, 200<<10)
		w.Topics = min(w.Topics, 20)
		w.Count = 7 * w.Window
		results, err := Plan{Brokers: []Broker{broker}, Workloads: []Workload{w}, Runs: 1}.Run(t.Context())
		must.NoError(t, err)
		if _, churned := results[0].Summary[ChurnRate]; results[0].Summary[Rate].Min <= 0 || churned != (w.Churn > 0) {
			t.Errorf("%s: summary is %+v, expected a positive rate, and a churn rate only with churn", w.Name, results[0].Summary)
		}
	}
	// The broker deletes clean sessions asynchronously, when it detects the closed connections.
	type objectCounts struct{ sessions, retained, queues int }
	countObjects := func() objectCounts {
		s := server.Admin.Summary()
		return objectCounts{s.Sessions, s.Retained, s.Queues}
	}
	must.WaitUntilEqual(t, countObjects, objectCounts{})
}

func TestLoginWorkloadIsSkippedWithoutUser(t *testing.T) {
	broker, err := ParseBroker("anonymous,mqtt://"+transporttest.FreeAddress(t), endpoint.ConnectOptions{})
	must.NoError(t, err)
	w, _ := FindWorkload("rules")
	results, _ := Plan{Brokers: []Broker{broker}, Workloads: []Workload{w}, Runs: 1}.Run(t.Context())
	must.Equal(t, results[0].Skipped, "no user was given")
}

func TestGroupsContainEachWorkloadOnce(t *testing.T) {
	groups := Groups()
	must.Equal(t, groups["wide"], slices.Concat(groups["wide-mqtt"], groups["wide-amqp"]))
	names := slices.Sorted(slices.Values(slices.Concat(groups["all"], groups["wide"], []string{"all", "wide", "wide-mqtt", "wide-amqp"})))
	if len(slices.Compact(slices.Clone(names))) != len(names) {
		t.Errorf("duplicate workload or group name in %v", names)
	}
}

func TestSharedSubscriberAcceptsAnyOrderAndRejectsDuplicates(t *testing.T) {
	for _, c := range []struct {
		arrivals        []uint64
		expectedWindows int
		expectedError   string
	}{
		{[]uint64{3, 1, 2, 0, 5, 4}, 3, ""},
		{[]uint64{1, 2, 3}, 0, ""},
		{[]uint64{1, 1}, 0, "duplicate"},
		{[]uint64{0, 1, 0}, 1, "duplicate"},
		{[]uint64{1, 4}, 0, "lost or out of order"},
	} {
		w := Workload{Publishers: 1, Window: 2, Depth: 2, Payload: sequenceSize}
		windows, expectedError := 0, ""
		g := w.newSharedSubscriber(func(int, int32, time.Duration) error { windows++; return nil })
		for _, n := range c.arrivals {
			if err := g.handleMessage([]byte(w.formatTopic(0, 0)), binary.BigEndian.AppendUint64(nil, n), sequenceSize, 0); err != nil {
				expectedError, _, _ = strings.Cut(err.Error(), ":")
			}
		}
		if windows != c.expectedWindows || expectedError != c.expectedError {
			t.Errorf("%v completed %d windows with error %q, expected %d and %q", c.arrivals, windows, expectedError, c.expectedWindows, c.expectedError)
		}
	}
}

func TestPublisherCyclesThroughTopics(t *testing.T) {
	w := newFlowWorkload("", MQTT, MQTT, 1, 2, 0, func(w *Workload) { w.Topics = 3 })
	p := newPublisher(&publisherSet{benchmarkRun: &benchmarkRun{Workload: &w}}, &discardingClient{}, 7, makeRandomPayload(w.Payload))
	must.NoError(t, p.sendWindow(nil, 1))
	first, second, _ := strings.Cut(string(p.windows[1].encoded), w.formatTopic(7, 2))
	if len(first) != 4 || !strings.Contains(second, w.formatTopic(7, 0)) || parseDeviceNumber([]byte(w.formatTopic(7, 2))) != 7 {
		t.Errorf("the third and fourth messages are %q, expected topics 2 and 0 of device 7", p.windows[1].encoded)
	}
}

type discardingClient struct{ mqttClient }

func (*discardingClient) write([]byte) error { return nil }
