//go:build interop

package parity

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deliveries formats as the list of bodies, with an asterisk after each redelivered one.
type deliveries []amqp.Delivery

func (all deliveries) String() string {
	return all.formatEach(func(d amqp.Delivery) any {
		if d.Redelivered {
			return string(d.Body) + "*"
		}
		return string(d.Body)
	})
}

func (all deliveries) formatEach(getField func(amqp.Delivery) any) string {
	parts := make([]any, len(all))
	for i, d := range all {
		parts[i] = getField(d)
	}
	return fmt.Sprint(parts)
}

func (all deliveries) formatHeader(name string) string {
	return all.formatEach(func(d amqp.Delivery) any { return formatTypedValue(d.Headers[name]) })
}

func (all deliveries) formatTags() string {
	return all.formatEach(func(d amqp.Delivery) any { return d.DeliveryTag })
}

// recordMessage records each nonzero field and each header of d under a separate label, so that a
// listed difference cannot mask another one.
func (c *client) recordMessage(label string, d amqp.Delivery) {
	c.t.Helper()
	for field, value := range reflect.ValueOf(d).Fields() {
		switch field.Name {
		case "Acknowledger", "Headers", "DeliveryTag", "MessageCount":
		default:
			if field.IsExported() && !value.IsZero() {
				c.record(label+": "+field.Name, formatTypedValue(value.Interface()))
			}
		}
	}
	for name, value := range d.Headers {
		c.record(label+": "+name, formatTypedValue(value))
	}
}

// formatTypedValue formats a field value with its wire type. A time within scenarioTimeout of the
// current time becomes "now".
func formatTypedValue(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return "nil"
	case string:
		return fmt.Sprintf("%q", v)
	case []byte:
		return fmt.Sprintf("bytes(%q)", v)
	case time.Time:
		if time.Since(v).Abs() < scenarioTimeout {
			return "now"
		}
		return v.UTC().Format(time.RFC3339)
	case table:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, name+"="+formatTypedValue(v[name]))
		}
		return "{" + strings.Join(parts, " ") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, formatTypedValue(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	default:
		return fmt.Sprintf("%T(%v)", v, v)
	}
}
