package monitor

import (
	"bytes"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

func TestEveryDropIsCountedAndLoggedInOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		m := New(zerolog.New(&log))
		for range 1000 {
			m.Drop(DropExpired, "q", 2)
		}
		time.Sleep(dropLogDelay)
		synctest.Wait()
		expected := `{"level":"warn","reason":"expired","messages":2000,"first":"q","message":"dropped messages"}` + "\n"
		if log.String() != expected || maps.Collect(m.Drops())[DropExpired] != 2000 {
			t.Errorf("log is %q, counts are %v", log.String(), maps.Collect(m.Drops()))
		}
	})
}

func TestRefusalsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		m := New(zerolog.New(&log))
		for range 1000 {
			m.Refuse(Refusal{Kind: RefusedLogin, ClientID: strings.Repeat("\n", 60_000)})
		}
		recent, counts := m.Refusals()
		if len(recent) != maxRecentRefusals || counts[RefusedLogin] != 1000 || len(recent[0].ClientID) > 2*maxTextBytes {
			t.Errorf("%d kept, %v counted, id of %d bytes", len(recent), counts, len(recent[0].ClientID))
		}
		if lines := strings.Count(log.String(), "\n"); lines != clientLinesPerSecond {
			t.Errorf("%d lines logged", lines)
		}
	})
}
