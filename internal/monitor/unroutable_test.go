package monitor

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestUnroutableMessagesAreCountedSampledAndLoggedHourly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		m := New(zerolog.New(&log))
		for _, topic := range []string{"a", "b", "a"} {
			m.DropUnroutable([]byte(topic))
		}
		time.Sleep(dropLogDelay)
		synctest.Wait()
		must.Equal(t, strings.Contains(log.String(), `"reason":"unroutable","messages":3,"sample_topics":["a","b"]`), true)

		const messageCount = 2 * 3600
		for i := range messageCount {
			m.DropUnroutable(fmt.Appendf(nil, "hour%d/%d", i/3600, i))
			time.Sleep(time.Second)
		}
		synctest.Wait()
		must.Equal(t, strings.Count(log.String(), "\n"), 3)
		must.Equal(t, maps.Collect(m.Drops())[DropUnroutable], 3+messageCount)
		must.Equal(t, len(m.UnroutableTopics()), maxSampleTopics)
		must.Equal(t, m.UnroutableTopics()[0][:5], "hour1")
	})
}

func TestRepeatedUnroutableTopicIsClippedAndStopsAllocating(t *testing.T) {
	m := New(zerolog.Nop())
	topic := bytes.Repeat([]byte("x"), 60_000)
	for range samplesPerInterval {
		m.DropUnroutable(topic)
	}
	must.Equal(t, m.UnroutableTopics(), []string{strings.Repeat("x", maxTextBytes) + "…"})
	must.Equal(t, testing.AllocsPerRun(100, func() { m.DropUnroutable(topic) }), 0)
}
