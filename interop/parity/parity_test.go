//go:build interop

package parity

import (
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A scenario acts as a client and records observations. It does not know which broker it is
// connected to.
type scenario func(*client)

// name is the name of the scenario's function.
func (s scenario) name() string {
	qualifiedName := runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()
	return qualifiedName[strings.LastIndexByte(qualifiedName, '.')+1:]
}

// observations maps a label to the formatted values recorded under it.
type observations map[string]string

func TestBehaviorMatchesRabbitMQ(t *testing.T) {
	t.Parallel()
	rabbit, wren := harness.StartRabbitMQ(t), harness.StartWrenMQ(t)
	// By default RabbitMQ checks for consumer timeouts once a minute.
	rabbit.RunCtl(t, "eval", "application:set_env(rabbit, channel_tick_interval, 200).")

	for _, s := range slices.Concat(connectionScenarios, errorScenarios, exchangeScenarios, queueScenarios,
		consumerScenarios, deadLetterScenarios, quorumScenarios, streamScenarios, bridgeScenarios, policyScenarios) {
		t.Run(s.name(), func(t *testing.T) {
			t.Parallel()
			runOnBothBrokers(t, s.name(), &rabbit.Broker, &wren.Broker, s, s)
		})
	}
}

// runOnBothBrokers runs a scenario on each broker and compares the observations. The two scenarios
// differ only where they need broker-specific administration.
func runOnBothBrokers(t *testing.T, name string, rabbit, wren *harness.Broker, rabbitScenario, wrenScenario scenario) {
	expected, actual := runScenario(t, "RabbitMQ", rabbit, name, rabbitScenario), runScenario(t, "WrenMQ", wren, name, wrenScenario)
	if !t.Failed() {
		compareObservations(t, expected, actual, differences[name])
	}
}

func runScenario(t *testing.T, product string, broker *harness.Broker, name string, s scenario) observations {
	observed := observations{}
	t.Run(product, func(t *testing.T) {
		defer func() {
			if t.Failed() {
				t.Logf("observations before the failure: %q", observed)
			}
		}()
		s(newClient(t, broker, name+"-", observed))
		if len(observed) == 0 {
			t.Error("the scenario recorded no observations")
		}
	})
	return observed
}

func compareObservations(t *testing.T, rabbit, wren observations, expectedDifferences map[string]difference) {
	labels := slices.Concat(slices.Collect(maps.Keys(rabbit)), slices.Collect(maps.Keys(wren)), slices.Collect(maps.Keys(expectedDifferences)))
	slices.Sort(labels)
	for _, label := range slices.Compact(labels) {
		actual := difference{rabbit[label], wren[label]}
		expected, isListed := expectedDifferences[label]
		switch {
		case isListed && actual != expected:
			t.Errorf("%s:%v\nexpected the listed difference:%v", label, actual, expected)
		case !isListed && actual.rabbit != actual.wren:
			t.Errorf("%s:%v", label, actual)
		case testing.Verbose():
			t.Logf("%s: %s", label, actual.rabbit)
		}
	}
}

// A difference holds each broker's observation for one label.
type difference struct{ rabbit, wren string }

func (d difference) String() string {
	return fmt.Sprintf("\n  RabbitMQ: %s\n  WrenMQ:   %s", d.rabbit, d.wren)
}
