package main

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestFlagsOverrideOnlyNamedFields(t *testing.T) {
	flags := newWorkloadFlags(new(bench.Workload))
	must.NoError(t, flags.Parse([]string{"--qos=0", "--duration=2s", "--transport=ws", "--persistent=false"}))
	expected, _ := bench.FindWorkload("session-q1")
	expected.QoS = 0
	expected.Duration = 2 * time.Second
	expected.Transport = bench.WebSocket
	expected.Persistent = false
	actual, err := customizeWorkload("session-q1", flags)
	must.NoError(t, err)
	must.Equal(t, actual, expected)
	if _, err := customizeWorkload("session-q3", flags); err == nil {
		t.Error("expected an error for the unknown workload session-q3")
	}
}
