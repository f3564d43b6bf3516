package server

import (
	"regexp"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestExampleShowsDefaultLimits(t *testing.T) {
	var shown config.Config
	must.NoError(t, toml.Unmarshal(regexp.MustCompile(`(?m)^# `).ReplaceAll([]byte(config.Example), nil), &shown))
	getEffectiveLimits := func(l *config.Limits) [3]any {
		return [...]any{getTransportLimits(l, 0), getMQTTLimits(l).WithDefaults(), getAMQPLimits(l, 0)}
	}
	if actual, expected := getEffectiveLimits(&shown.Limits), getEffectiveLimits(&config.Default().Limits); actual != expected {
		t.Errorf("the example gives\n%+v\nthe defaults are\n%+v", actual, expected)
	}
}

func TestBufferBudgetScalesWithMemoryLimit(t *testing.T) {
	for memory, expected := range map[int64]int64{64 << 20: 40 << 20, 512 << 20: 64 << 20, 8 << 30: 256 << 20} {
		if actual := getTransportLimits(new(config.Limits), memory).BufferBudget; actual != expected {
			t.Errorf("with %d bytes it is %d, not %d", memory, actual, expected)
		}
	}
}

func TestPendingBytesLimitScalesWithMemoryLimit(t *testing.T) {
	for memory, expected := range map[int64]int64{64 << 20: 32 << 20, 256 << 20: 64 << 20, 8 << 30: 256 << 20} {
		if actual := getAMQPLimits(new(config.Limits), memory).MaxTotalPendingBytes; actual != expected {
			t.Errorf("with %d bytes it is %d, not %d", memory, actual, expected)
		}
	}
	configured := config.Limits{AMQP: config.AMQPLimits{MaxPendingBytes: 100 << 20}}
	if actual := getAMQPLimits(&configured, 64<<20).MaxTotalPendingBytes; actual != 400<<20 {
		t.Errorf("the operator's choice became %d", actual)
	}
}
