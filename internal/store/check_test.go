package store

import (
	"errors"
	"reflect"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestCheckReportsDamageWithoutModifyingFiles(t *testing.T) {
	s := openTestStore(t, Options{})
	s.Set(Key{KindUser, 0, 1}, []byte("user"))
	s.publishAll(s.openQueue(1), "one", "hit", "three")
	_, err := Check(s.options.Dir)
	must.Equal(t, errors.Is(err, ErrLocked), true)
	s.closeStore()
	r, err := Check(s.options.Dir)
	must.NoError(t, err)
	must.Equal(t, r, Report{
		Records: map[Kind]int{KindUser: 1}, Messages: 3, PayloadBytes: 11, Segments: 1, JournalBytes: r.JournalBytes, IsCleanShutdown: true,
	})

	s.corruptPayload("hit")
	before := readDirectoryImage(t, s.options.Dir)
	r, err = Check(s.options.Dir)
	must.NoError(t, err)
	must.Equal(t, r.Messages, 2)
	must.Equal(t, r.LostMessages, 1)
	must.Equal(t, reflect.DeepEqual(readDirectoryImage(t, s.options.Dir), before), true)
}
