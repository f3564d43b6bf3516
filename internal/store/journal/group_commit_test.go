package journal

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// fsyncDuration is the fake time that the simulated disk takes.
const fsyncDuration = 200 * time.Microsecond

// simulatedJournal is a Writer on a disk that discards its data. It runs in fake time.
type simulatedJournal struct {
	vfs.FS
	writer     *Writer
	mu         sync.Mutex
	fsyncCount atomic.Int64
}

type simulatedFile struct {
	vfs.File
	journal *simulatedJournal
}

func (j *simulatedJournal) Open(string, int) (vfs.File, error)   { return simulatedFile{journal: j}, nil }
func (*simulatedJournal) List() (map[string]int64, error)        { return nil, nil }
func (*simulatedJournal) Sync() error                            { return nil }
func (*simulatedJournal) SetBufferFull(bool)                     {}
func (*simulatedJournal) OnFlushStart()                          {}
func (*simulatedJournal) OnWrite(Position, time.Duration, error) {}
func (*simulatedJournal) FreeSpace(error) bool                   { return false }

func (simulatedFile) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }

func (f simulatedFile) Sync() error {
	f.journal.fsyncCount.Add(1)
	time.Sleep(fsyncDuration)
	return nil
}

func runSimulation(t *testing.T, simulate func(*testing.T, *simulatedJournal)) {
	synctest.Test(t, func(t *testing.T) {
		j, stop := new(simulatedJournal), make(chan struct{})
		j.writer = NewWriter(must.Get(OpenDirectory(j, nil)), FirstPosition, WriterOptions{AppendLock: &j.mu, SegmentSize: 1 << 30, Observer: j})
		go j.writer.Run(stop)
		defer close(stop)
		simulate(t, j)
		time.Sleep(2 * flushDelay)
	})
}

// connection is a Waker for one request at a time.
type connection chan struct{}

func newConnection() connection { return make(connection, 1) }

func (c connection) Wake() { c <- struct{}{} }

func (j *simulatedJournal) sendRequest(c connection) {
	j.mu.Lock()
	record := j.writer.BeginRecord()
	record.BeginOperations()
	position := record.Commit(true)
	j.mu.Unlock()
	j.writer.Await(position, c)
}

// measureLatency returns the mean latency of clients that each wait for every acknowledgement.
func (j *simulatedJournal) measureLatency(clientCount, requestCount int, reconnects bool) time.Duration {
	const roundTrip = 100 * time.Microsecond
	var total atomic.Int64
	var clients sync.WaitGroup
	for range clientCount {
		clients.Go(func() {
			c := newConnection()
			for range requestCount {
				if reconnects {
					c = newConnection()
				}
				start := time.Now()
				j.sendRequest(c)
				<-c
				total.Add(int64(time.Since(start)))
				time.Sleep(roundTrip)
			}
		})
	}
	clients.Wait()
	return time.Duration(total.Load() / int64(clientCount*requestCount))
}

// sendLowRateTraffic sends requests at random times, each from another client.
func (j *simulatedJournal) sendLowRateTraffic(requestsPerSecond float64, duration time.Duration) {
	random := rand.New(rand.NewPCG(1, 2))
	for start := time.Now(); time.Since(start) < duration; {
		time.Sleep(time.Duration(random.ExpFloat64() / requestsPerSecond * float64(time.Second)))
		j.sendRequest(newConnection())
	}
}

func checkAtMost(t *testing.T, description string, actual, limit time.Duration) {
	t.Helper()
	if actual > limit {
		t.Errorf("%s is %v, expected at most %v", description, actual, limit)
	}
}

// A request may find another fsync in progress, so "at once" is within two of them.

func TestBlockedClientsAreFsyncedAtOnce(t *testing.T) {
	runSimulation(t, func(t *testing.T, j *simulatedJournal) {
		must.Equal(t, j.measureLatency(1, 1000, false), fsyncDuration)
	})
	for _, clientCount := range []int{8, 2 * len(groupCommitPolicy{}.recentWakers)} {
		runSimulation(t, func(t *testing.T, j *simulatedJournal) {
			checkAtMost(t, "the latency", j.measureLatency(clientCount, 1000, false), 2*fsyncDuration*21/20)
		})
	}
}

func TestBlockedClientIsFsyncedAtOnceDuringLowRateTraffic(t *testing.T) {
	runSimulation(t, func(t *testing.T, j *simulatedJournal) {
		var background sync.WaitGroup
		background.Go(func() { j.sendLowRateTraffic(2000, time.Second) })
		time.Sleep(100 * time.Millisecond)
		checkAtMost(t, "the latency", j.measureLatency(1, 1000, false), 2*fsyncDuration)
		background.Wait()
	})
}

func TestClientsThatReconnectForEachRequestAreNotDelayed(t *testing.T) {
	for clientCount, undelayed := range map[int]time.Duration{1: fsyncDuration, 8: 2 * fsyncDuration} {
		runSimulation(t, func(t *testing.T, j *simulatedJournal) {
			checkAtMost(t, "the latency", j.measureLatency(clientCount, 5000, true), undelayed*5/4)
		})
	}
}

func TestLowRateTrafficFromManyClientsSharesFsyncs(t *testing.T) {
	const duration = 20 * time.Second
	for _, rate := range []float64{200, 500, 2000} {
		runSimulation(t, func(t *testing.T, j *simulatedJournal) {
			j.sendLowRateTraffic(rate, duration)
			if interval := duration / time.Duration(j.fsyncCount.Load()); interval < groupCommitInterval*9/10 {
				t.Errorf("at %v requests a second there is an fsync every %v, expected about %v", rate, interval, groupCommitInterval)
			}
		})
	}
}

func TestFullBatchIsFsyncedAtOnce(t *testing.T) {
	runSimulation(t, func(t *testing.T, j *simulatedJournal) {
		j.sendLowRateTraffic(2000, 100*time.Millisecond)
		j.mu.Lock()
		record := j.writer.BeginRecord()
		record.BeginOperations()
		record.Buffer = append(record.Buffer, make([]byte, groupCommitBytes)...)
		record.Commit(true)
		j.mu.Unlock()
		checkAtMost(t, "the latency", j.measureLatency(1, 1, true), 2*fsyncDuration)
	})
}
