package clock

import (
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestClockContinuesFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if now := New(0).Now(); now != 1 {
			t.Errorf("a new clock reads %d, expected 1", now)
		}
		c := New(5000)
		time.Sleep(1500 * time.Microsecond)
		if now, left := c.Now(), c.Until(5002); now != 5001 || left != 500*time.Microsecond {
			t.Errorf("Now = %d, Until = %v", now, left)
		}
	})
}

func TestTimeArithmeticRoundsUpAndSaturates(t *testing.T) {
	if actual := Time(10).Add(time.Microsecond); actual != 11 {
		t.Errorf("Add rounds to %d, expected 11", actual)
	}
	const longest = math.MaxUint32 * time.Second
	if actual := Time(10).Add(longest).Sub(10); actual != longest {
		t.Errorf("136 years came back as %v", actual)
	}
	if actual := Time(math.MaxInt64).Sub(1); actual < longest {
		t.Errorf("Sub overflowed to %v", actual)
	}
}
