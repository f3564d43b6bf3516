package transport

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"
)

const (
	ticketKeyPeriod = 24 * time.Hour
	maxTicketKeys   = 8 // a ticket lasts seven days, RFC 8446 section 4.6.1
)

// ticketKeys encrypt session tickets. Losing them costs each client one full
// handshake, so an error on their file is only logged.
type ticketKeys struct {
	Rotated time.Time  `json:"rotated"`
	Keys    [][32]byte `json:"keys"` // newest first

	path string
	log  zerolog.Logger
}

func loadTicketKeys(path string, log zerolog.Logger) ticketKeys {
	var t ticketKeys
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &t)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn().Err(err).Str("file", path).Msg("replacing unreadable TLS session ticket keys")
		t = ticketKeys{}
	}
	t.path, t.log = path, log
	return t
}

// rotate adds a key if one is due, and reports whether it did. A jump of the wall
// clock in either direction only causes an early rotation.
func (t *ticketKeys) rotate() bool {
	if len(t.Keys) > 0 && time.Since(t.Rotated).Abs() < ticketKeyPeriod {
		return false
	}
	var key [32]byte
	rand.Read(key[:])
	t.Keys = append([][32]byte{key}, t.Keys[:min(len(t.Keys), maxTicketKeys-1)]...)
	t.Rotated = time.Now()
	if err := t.save(); err != nil {
		t.log.Warn().Err(err).Str("file", t.path).Msg("cannot save the TLS session ticket keys, so sessions will not resume after a restart")
	}
	return true
}

func (t *ticketKeys) save() error {
	if t.path == "" {
		return nil
	}
	file, err := os.CreateTemp(filepath.Dir(t.path), filepath.Base(t.path)+".*") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(json.NewEncoder(file).Encode(t), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), t.path)
}
