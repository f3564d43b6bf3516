package queue

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
)

// argumentFlags say where an argument is valid.
type argumentFlags uint8

const (
	inClassic argumentFlags = 1 << iota
	inQuorum
	inStream
	inPolicy             // as a policy key, without the "x-" prefix
	skipEquivalenceCheck // a redeclaration may have another value

	inQueues = inClassic | inQuorum
	inAll    = inQueues | inStream
)

// argumentDefinition describes one queue argument. apply validates a value and stores
// it in the settings.
type argumentDefinition struct {
	name  string
	flags argumentFlags
	apply func(*Settings, fieldtable.Value) error
}

func (a *argumentDefinition) policyKey() string { return strings.TrimPrefix(a.name, "x-") }

func (a *argumentDefinition) appliesTo(queueType Type) bool {
	return a.flags&(inClassic<<slices.Index(queueTypeNames, string(queueType))) != 0
}

const typeArgument = "x-queue-type"

// queueTypeNames is in the order of inClassic, inQuorum and inStream.
var queueTypeNames = []string{string(TypeClassic), string(TypeQuorum), string(TypeStream)}

var argumentDefinitions = []argumentDefinition{
	{typeArgument, inAll | skipEquivalenceCheck, newEnumValidator(queueTypeNames...)},
	{"x-message-ttl", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyDurationLimit(&s.MessageTTL, v, 0) }},
	{"x-expires", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyDurationLimit(&s.Expires, v, 1) }},
	{"x-consumer-timeout", inAll | inPolicy | skipEquivalenceCheck, func(s *Settings, v fieldtable.Value) error { return applyDurationLimit(&s.ConsumerTimeout, v, 1) }},
	{"x-max-length", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyLimit(&s.MaxLength, v, 0, Unlimited) }},
	{"x-max-length-bytes", inAll | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyLimit(&s.MaxBytes, v, 0, Unlimited) }},
	{"x-overflow", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error {
		return applyEnum(&s.Overflow, v, "drop-head", "reject-publish", "reject-publish-dlx")
	}},
	{"x-dead-letter-exchange", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error {
		return applyName(&s.DeadLetterExchange, &s.HasDeadLetterExchange, v)
	}},
	{"x-dead-letter-routing-key", inQueues | inPolicy, func(s *Settings, v fieldtable.Value) error {
		return applyName(&s.DeadLetterKey, &s.HasDeadLetterKey, v)
	}},
	{"x-single-active-consumer", inQueues, func(s *Settings, v fieldtable.Value) (err error) {
		s.SingleActiveConsumer, err = parseBool(v)
		return err
	}},
	{"x-max-priority", inClassic, func(s *Settings, v fieldtable.Value) error {
		n, err := parseInteger(v, 0, maxPriority)
		s.MaxPriority = uint8(n)
		return err
	}},
	{"x-delivery-limit", inQuorum | inPolicy, func(s *Settings, v fieldtable.Value) error {
		s.hasDeliveryLimit = true
		if n, _ := v.Int(); n < 0 {
			return nil
		}
		return applyLimit(&s.DeliveryLimit, v, 0, Unlimited)
	}},
	{"x-dead-letter-strategy", inQuorum | inPolicy, func(s *Settings, v fieldtable.Value) error {
		var strategy uint8
		err := applyEnum(&strategy, v, "at-most-once", "at-least-once")
		s.hasAtLeastOnceStrategy = strategy == 1
		return err
	}},
	{"x-delayed-retry-type", inQuorum | inPolicy, func(s *Settings, v fieldtable.Value) error {
		return applyEnum(&s.retryType, v, "disabled", "all", "returned", "failed")
	}},
	{"x-delayed-retry-min", inQuorum | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyDurationLimit(&s.minRetryDelay, v, 1) }},
	{"x-delayed-retry-max", inQuorum | inPolicy, func(s *Settings, v fieldtable.Value) error { return applyDurationLimit(&s.maxRetryDelay, v, 1) }},
	{"x-max-age", inStream | inPolicy, func(s *Settings, v fieldtable.Value) error {
		ageMillis, err := parseAge(v)
		s.MessageTTL = min(s.MessageTTL, ageMillis)
		return err
	}},

	// These tune RabbitMQ's storage and placement, which no client can observe.
	{"x-queue-mode", inClassic | inPolicy, newEnumValidator("default", "lazy")},
	{"x-queue-version", inClassic | inPolicy, func(_ *Settings, v fieldtable.Value) error { return applyLimit(new(int64), v, 1, 2) }},
	{"x-queue-master-locator", inClassic | inPolicy, validateLocator},
	{"x-queue-leader-locator", inAll | inPolicy, validateLocator},
	{"x-quorum-initial-group-size", inQuorum, validateNonNegative},
	{"x-quorum-target-group-size", inQuorum | skipEquivalenceCheck, validateNonNegative},
	{"x-max-in-memory-length", inQuorum | inPolicy, validateNonNegative},
	{"x-max-in-memory-bytes", inQuorum | inPolicy, validateNonNegative},
	{"x-initial-cluster-size", inStream | inPolicy, validateNonNegative},
	{"x-stream-max-segment-size-bytes", inStream | inPolicy, validateNonNegative},
	{"x-stream-filter-size-bytes", inStream | inPolicy, validateNonNegative},
}

var validateLocator = newEnumValidator("client-local", "balanced", "min-masters", "random", "least-leaders")

func newEnumValidator(choices ...string) func(*Settings, fieldtable.Value) error {
	return func(_ *Settings, v fieldtable.Value) error { return applyEnum(new(uint8), v, choices...) }
}

func validateNonNegative(_ *Settings, v fieldtable.Value) error {
	_, err := parseInteger(v, 0, Unlimited)
	return err
}

func parseInteger(v fieldtable.Value, minimum, maximum int64) (int64, error) {
	n, ok := v.Int()
	switch {
	case !ok:
		return 0, newValueError(v, "an integer")
	case n < minimum:
		return 0, fmt.Errorf("%d is less than %d, the minimum", n, minimum)
	case n > maximum:
		return 0, fmt.Errorf("%d is more than %d, the maximum", n, maximum)
	}
	return n, nil
}

// applyLimit lowers setting to v, which must be an integer in [minimum, maximum].
func applyLimit(setting *int64, v fieldtable.Value, minimum, maximum int64) error {
	n, err := parseInteger(v, minimum, maximum)
	*setting = min(*setting, n)
	return err
}

// applyDurationLimit is applyLimit for milliseconds, with message.MaxTTL as the
// maximum.
func applyDurationLimit(setting *int64, v fieldtable.Value, minimum int64) error {
	return applyLimit(setting, v, minimum, message.MaxTTL)
}

func parseBool(v fieldtable.Value) (bool, error) {
	b, ok := v.Bool()
	if !ok {
		return false, newValueError(v, "a boolean")
	}
	return b, nil
}

// applyName stores v, an exchange name or a routing key, in setting.
func applyName(setting *string, isSet *bool, v fieldtable.Value) error {
	text, ok := v.Text()
	if !ok || len(text) > fieldtable.MaxShortString {
		return newValueError(v, fmt.Sprintf("a string of at most %d bytes", fieldtable.MaxShortString))
	}
	*setting, *isSet = string(text), true
	return nil
}

// applyEnum stores the index of v among choices in setting.
func applyEnum[T ~uint8](setting *T, v fieldtable.Value, choices ...string) error {
	text, _ := v.Text()
	i := slices.Index(choices, string(text))
	if i < 0 {
		return newValueError(v, "one of "+strings.Join(choices, ", "))
	}
	*setting = T(i)
	return nil
}

const secondsPerDay = 24 * 3600

var secondsPerUnit = map[byte]int64{'s': 1, 'm': 60, 'h': 3600, 'D': secondsPerDay, 'M': 30 * secondsPerDay, 'Y': 365 * secondsPerDay}

// parseAge converts a duration such as 7D to milliseconds.
func parseAge(v fieldtable.Value) (int64, error) {
	if text, _ := v.Text(); len(text) > 1 {
		n, err := strconv.ParseUint(string(text[:len(text)-1]), 10, 28)
		if seconds := int64(n) * secondsPerUnit[text[len(text)-1]]; err == nil && seconds > 0 {
			return seconds * 1000, nil
		}
	}
	return 0, newValueError(v, "a number followed by Y, M, D, h, m or s")
}

// Type returns the x-queue-type argument, or TypeClassic if there is none.
func (s *Spec) Type() Type {
	v, _ := s.Arguments.Get(typeArgument)
	if text, ok := v.Text(); ok {
		return Type(text)
	}
	return TypeClassic
}

func (s *Spec) newArgumentError(argument string, cause error) error {
	return Errorf(Invalid, "invalid arg '%s' for %v: %v", argument, s, cause)
}

// newValueError returns the error for a value that is not what expected describes.
// It quotes the start of the value, because a reply text has at most 255 bytes.
func newValueError(v fieldtable.Value, expected string) error {
	if text, ok := v.Text(); ok {
		return fmt.Errorf("value must be %s, not the string %.32q", expected, text)
	}
	switch value := v.Any().(type) {
	case nil:
		return fmt.Errorf("value must be %s, not void", expected)
	case bool, int64, float64:
		return fmt.Errorf("value must be %s, not %v (field type %q)", expected, value, rune(v.Kind()))
	}
	return fmt.Errorf("value must be %s, not of field type %q", expected, rune(v.Kind()))
}

func newUnsupportedArgumentError(queueType Type) error {
	return fmt.Errorf("not supported by a %s queue", queueType)
}

// Validate checks the arguments and properties of a declaration. It ignores unknown
// arguments.
func (s *Spec) Validate() error {
	parsed := Settings{minRetryDelay: Unlimited}
	queueType := s.Type()
	for _, definition := range argumentDefinitions {
		v, ok := s.Arguments.Get(definition.name)
		if !ok {
			continue
		}
		if err := definition.apply(&parsed, v); err != nil {
			return s.newArgumentError(definition.name, err)
		}
		if !definition.appliesTo(queueType) {
			return s.newArgumentError(definition.name, newUnsupportedArgumentError(queueType))
		}
	}
	if parsed.HasDeadLetterKey && !parsed.HasDeadLetterExchange {
		return s.newArgumentError("x-dead-letter-routing-key", errors.New("x-dead-letter-exchange is not set"))
	}
	if parsed.retryType != retryDisabled && parsed.minRetryDelay == Unlimited {
		return s.newArgumentError("x-delayed-retry-type", errors.New("x-delayed-retry-min is not set"))
	}
	var property string
	switch {
	case queueType == TypeClassic:
		return nil
	case s.AutoDelete:
		property = "auto-delete"
	case s.Exclusive:
		property = "exclusive-owner"
	case !s.Durable:
		property = "non-durable"
	default:
		return nil
	}
	return Errorf(Invalid, "invalid property '%s' for %v", property, s)
}

// CheckEquivalent returns an error if received, a redeclaration, differs from s.
func (s *Spec) CheckEquivalent(received *Spec) error {
	switch {
	case s.IsPersistent() != received.IsPersistent():
		return NewInequivalentError("durable", s, received.Durable, s.Durable)
	case s.AutoDelete != received.AutoDelete:
		return NewInequivalentError("auto_delete", s, received.AutoDelete, s.AutoDelete)
	case s.Type() != received.Type():
		return NewInequivalentError(typeArgument, s, received.Type(), s.Type())
	}
	for _, definition := range argumentDefinitions {
		if definition.flags&skipEquivalenceCheck == 0 {
			if err := CheckEquivalentArgument(definition.name, s, received.Arguments, s.Arguments); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckEquivalentArgument returns an error if the named argument of resource, a redeclared queue
// or exchange, differs between received and current.
func CheckEquivalentArgument(name string, resource fmt.Stringer, received, current fieldtable.Table) error {
	receivedValue, _ := received.Get(name)
	currentValue, _ := current.Get(name)
	if receivedValue.Equal(currentValue) {
		return nil
	}
	return NewInequivalentError(name, resource, receivedValue.Any(), currentValue.Any())
}

// NewInequivalentError returns RabbitMQ's error for a redeclaration of resource that differs
// in the named argument.
func NewInequivalentError(name string, resource fmt.Stringer, received, current any) error {
	formatValue := func(v any) string {
		if v == nil {
			return "none"
		}
		return fmt.Sprintf("'%v'", v)
	}
	return Errorf(Invalid, "inequivalent arg '%s' for %v: received %s but current is %s",
		name, resource, formatValue(received), formatValue(current))
}

// ValidatePolicyKey checks one entry of a policy's definition.
func ValidatePolicyKey(key string, v fieldtable.Value) error {
	for _, definition := range argumentDefinitions {
		if definition.flags&inPolicy != 0 && definition.policyKey() == key {
			return definition.apply(new(Settings), v)
		}
	}
	return errors.New("not a supported policy key")
}
