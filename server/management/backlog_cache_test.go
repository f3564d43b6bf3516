package management

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/server/management/api"
)

func TestBacklogCacheAppliesAboveThresholdUntilTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache backlogCache
		var computeCount int64
		expectComputation := func(sessionCount int, expectedComputeCount int64) {
			t.Helper()
			actual := cache.getOrCompute(sessionCount, func() api.Backlog { computeCount++; return api.Backlog{Messages: computeCount} })
			if actual.Messages != expectedComputeCount {
				t.Errorf("%d sessions: actual computation %d, expected %d", sessionCount, actual.Messages, expectedComputeCount)
			}
		}
		expectComputation(backlogCacheThreshold, 1)
		expectComputation(backlogCacheThreshold, 2)
		expectComputation(backlogCacheThreshold+1, 3)
		time.Sleep(minBacklogCacheTTL - time.Millisecond)
		expectComputation(backlogCacheThreshold+1, 3)
		time.Sleep(time.Millisecond)
		expectComputation(backlogCacheThreshold+1, 4)
	})
}
