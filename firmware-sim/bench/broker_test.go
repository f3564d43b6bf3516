package bench

import (
	"testing"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestParseBroker(t *testing.T) {
	b, err := ParseBroker("b,mqtt://127.0.0.1:1, amqp://127.0.0.1:2,pid=7", endpoint.ConnectOptions{})
	if err != nil || b.Name != "b" || len(b.Endpoints) != 2 || b.PID != 7 || b.Start != nil {
		t.Errorf("ParseBroker returned %+v, %v; expected broker b with 2 endpoints, PID 7 and no start command", b, err)
	}
	b, err = ParseBroker("b,mqtt://127.0.0.1:1,start=serve --list a,b", endpoint.ConnectOptions{})
	if err != nil || b.Start == nil {
		t.Errorf("ParseBroker returned %+v, %v; expected a broker with a start command", b, err)
	}
	for spec, expectedError := range map[string]string{
		"mqtt://127.0.0.1:1":                 "begins with its name",
		"b":                                  "no URL",
		"b,127.0.0.1:1":                      "not a URL",
		"b,mqtt://127.0.0.1:1,pid=-1":        "not a process id",
		"b,mqtt://127.0.0.1:1,start= ":       "needs a command",
		"b,mqtt://127.0.0.1:1,pid=7,start=x": "excludes pid",
	} {
		_, err := ParseBroker(spec, endpoint.ConnectOptions{})
		must.ErrorContains(t, err, expectedError)
	}
}
