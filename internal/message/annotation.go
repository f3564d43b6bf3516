package message

import "github.com/wrenmq/wrenmq/internal/fieldtable"

// An annotation replaces the header of the same name when the message is
// delivered, and one with a void value removes that header. The annotations below
// begin with a colon and are not headers. All names are stored.
const (
	// AnnotationRoutingKey replaces the routing key.
	AnnotationRoutingKey = ":routing-key"
	// AnnotationTimestamp is the first Timestamp of a message whose format has no
	// timestamp property.
	AnnotationTimestamp = ":timestamp"
	// AnnotationSender is the id of the user whose rights apply when a delayed
	// message is released.
	AnnotationSender = ":sender"
)

// IsHeaderAnnotation reports whether an annotation replaces a header.
func IsHeaderAnnotation(name []byte) bool { return len(name) == 0 || name[0] != ':' }

// AppendAnnotations appends the annotations of m to dst, except the replaced
// ones, which the caller appends next.
func (m *Message) AppendAnnotations(dst fieldtable.Table, replaced ...string) fieldtable.Table {
	if m.IsRoutedByTopic() {
		return dst.Append(AnnotationTimestamp, fieldtable.TimestampValue(m.Timestamp))
	}
	return dst.AppendWithout(m.Annotations, replaced...)
}

// Metadata is what routing and queues read of a message in any format, with its
// annotations applied. The slices are views into the message or a Buffer.
type Metadata struct {
	Exchange, RoutingKey []byte
	// Expiration is the publisher's time to live in decimal milliseconds, or nil.
	Expiration []byte
	Headers    fieldtable.Table
}

// Buffer is reusable memory for converting one message at a time to another
// format. The zero value is ready.
type Buffer struct {
	Message                        Message
	Converted, Headers, Properties []byte
}

// IsCopyHeader reports whether a header is CC or BCC, an array of further routing keys.
func IsCopyHeader(name []byte) bool { return string(name) == "CC" || string(name) == "BCC" }
