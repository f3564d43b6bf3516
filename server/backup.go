package server

import (
	"net/http"
	"strconv"
	"time"
)

// BackupPath is where the control socket serves a backup.
const BackupPath = "/backup"

// backupWriteTimeout aborts a backup whose client has stopped reading, since no disk
// space is reclaimed while a backup is open.
const backupWriteTimeout = time.Minute

// deadlineWriter applies backupWriteTimeout to each write.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(backupWriteTimeout)); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
}

func (s *Server) serveBackup(w http.ResponseWriter, _ *http.Request) {
	backup, err := s.Store.NewBackup()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer backup.Close()
	w.Header().Set("Content-Type", "application/x-tar")
	w.Header().Set("Content-Length", strconv.FormatInt(backup.Size(), 10))
	if err := backup.Write(deadlineWriter{w}); err != nil { // the client detects the truncation
		s.Monitor.Log.Warn().Err(err).Msg("a backup was aborted")
	}
}
