package checkpoint

import (
	"bytes"
	"io"

	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// The snapshot is a second copy of some checkpoint, in the journal's directory and
// frame format. No later segment is deleted, so the snapshot and the segments restore
// the state exactly when Badger's files are damaged. Its first and last frames are
// of the message kind and hold the Manifest. The others hold keys and values.

const (
	// snapshotFrameBytes fill a frame. Damage costs a whole one.
	snapshotFrameBytes  = 4 << 10
	snapshotBufferBytes = 256 << 10
)

// snapshotWriter buffers the frames of a snapshot.
type snapshotWriter struct {
	output     io.Writer
	salt       journal.Salt
	buffer     []byte
	frameStart int              // index in buffer of the open frame
	position   journal.Position // of the open frame
}

// endFrame seals the open frame, unless it is empty, and opens the next.
func (w *snapshotWriter) endFrame(kind journal.FrameKind) (err error) {
	frame := w.buffer[w.frameStart:]
	if len(frame) == journal.FrameHeaderSize {
		return nil
	}
	w.salt.Seal(frame, kind, w.position)
	w.position += journal.Position(len(frame))
	if kind == journal.FrameMessage || len(w.buffer) >= snapshotBufferBytes {
		_, err = w.output.Write(w.buffer)
		w.buffer = w.buffer[:0]
	}
	w.frameStart = len(w.buffer)
	w.buffer = journal.BeginFrame(w.buffer)
	return err
}

func (w *snapshotWriter) writeManifest(manifest *Manifest) error {
	if err := w.endFrame(journal.FrameOperations); err != nil {
		return err
	}
	w.buffer = manifest.append(w.buffer)
	return w.endFrame(journal.FrameMessage)
}

func (w *snapshotWriter) writeValue(key, value []byte) (err error) {
	if key[0] == prefixManifest {
		return nil
	}
	// The chunks of a record share a frame, so that none is restored without the others.
	if len(w.buffer)-w.frameStart >= snapshotFrameBytes && len(key) <= recordKeySize {
		err = w.endFrame(journal.FrameOperations)
	}
	w.buffer = varint.AppendBytes(varint.AppendBytes(w.buffer, key), value)
	return err
}

// WriteSnapshot replaces the snapshot with a copy of the checkpoint. It verifies the
// digest, so that a damaged checkpoint never replaces a valid snapshot.
func (db *DB) WriteSnapshot(directory *journal.Directory) error {
	if err := db.options.EnsureSpace(db.Size() + HeadroomBytes); err != nil {
		return err
	}
	return directory.ReplaceSnapshot(func(output io.Writer) error {
		w := snapshotWriter{output: output, salt: directory.Salt(), buffer: journal.BeginFrame(nil)}
		if err := w.writeManifest(&db.manifest); err != nil {
			return err
		}
		if err := db.scanAll(w.writeValue); err != nil {
			return err
		}
		return w.writeManifest(&db.manifest)
	})
}

// Snapshot describes the snapshot file.
type Snapshot struct {
	Manifest   Manifest // zero if both copies are lost
	IsComplete bool
}

// VerifySnapshot reads the whole snapshot.
func VerifySnapshot(directory *journal.Directory) (Snapshot, error) {
	return readSnapshot(directory, func(_, _ []byte) error { return nil })
}

// ImportSnapshot adds every intact value of the snapshot to an empty checkpoint.
func (w *Writer) ImportSnapshot(directory *journal.Directory) (Snapshot, error) {
	return readSnapshot(directory, func(key, value []byte) error {
		_, err := w.replaceValue(bytes.Clone(key), value, nil)
		return err
	})
}

func readSnapshot(directory *journal.Directory, visit func(key, value []byte) error) (snapshot Snapshot, err error) {
	manifestCount, isDamaged := 0, false
	err = directory.ScanSnapshot(func(frame journal.Frame, _ journal.Position) (err error) {
		if frame.Kind() == journal.FrameMessage {
			manifestCount++
			snapshot.Manifest, err = decodeManifest(frame.Body())
			return err
		}
		for r := varint.NewReader(frame.Body()); r.More() && err == nil; {
			err = visit(r.Bytes(), r.Bytes())
		}
		return err
	}, func(journal.Range) { isDamaged = true })
	snapshot.IsComplete = manifestCount == 2 && !isDamaged
	return snapshot, err
}
