package queue

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/must"
)

type fields = map[string]any

func newDurableSpec(arguments fields) *Spec {
	return &Spec{VirtualHost: "/", Name: "q", Durable: true, Arguments: must.Get(fieldtable.TableFromMap(arguments))}
}

func TestValidateRejectsInvalidDeclarations(t *testing.T) {
	quorum := newDurableSpec(fields{"x-queue-type": "quorum"}).Arguments
	for expectedText, spec := range map[string]*Spec{
		"x-message-ttl":             newDurableSpec(fields{"x-message-ttl": -1}),
		"must be an integer":        newDurableSpec(fields{"x-message-ttl": "1"}),
		"x-expires":                 newDurableSpec(fields{"x-expires": 0}),
		"x-overflow":                newDurableSpec(fields{"x-overflow": "other"}),
		"x-queue-type":              newDurableSpec(fields{"x-queue-type": "other"}),
		"x-dead-letter-routing-key": newDurableSpec(fields{"x-dead-letter-routing-key": "k"}),
		"x-dead-letter-exchange":    newDurableSpec(fields{"x-dead-letter-exchange": nil}),
		"x-single-active-consumer":  newDurableSpec(fields{"x-single-active-consumer": 1}),
		"more than 255":             newDurableSpec(fields{"x-max-priority": 256}),
		"x-max-priority":            newDurableSpec(fields{"x-max-priority": 5, "x-queue-type": "quorum"}),
		"x-delivery-limit":          newDurableSpec(fields{"x-delivery-limit": 5}),
		"x-delayed-retry-min":       newDurableSpec(fields{"x-delayed-retry-type": "all", "x-queue-type": "quorum"}),
		"x-max-length":              newDurableSpec(fields{"x-max-length": 1, "x-queue-type": "stream"}),
		"x-max-age":                 newDurableSpec(fields{"x-max-age": "7d", "x-queue-type": "stream"}),
		"non-durable":               {Arguments: quorum},
		"exclusive-owner":           {Arguments: quorum, Durable: true, Exclusive: true},
		"auto-delete":               {Arguments: quorum, Durable: true, AutoDelete: true},
	} {
		err := spec.Validate()
		must.ErrorContains(t, err, expectedText)
		must.Equal(t, HasKind(err, Invalid), true)
	}
	must.NoError(t, newDurableSpec(fields{"x-queue-mode": "lazy", "x-message-ttl": 0, "x-unknown": nil}).Validate())
}

func TestRedeclarationMustBeEquivalent(t *testing.T) {
	current := newDurableSpec(nil)
	must.NoError(t, current.CheckEquivalent(newDurableSpec(fields{"x-queue-type": "classic", "x-consumer-timeout": 1, "x-unknown": 1})))
	const expected = "inequivalent arg 'x-overflow' for queue 'q' in vhost '/': received 'drop-head' but current is none"
	err := current.CheckEquivalent(newDurableSpec(fields{"x-overflow": "drop-head"}))
	must.Equal(t, HasKind(err, Invalid), true)
	must.Equal(t, err.Error(), expected)
	for _, other := range []*Spec{{}, {Durable: true, AutoDelete: true}, newDurableSpec(fields{"x-queue-type": "quorum"})} {
		must.ErrorContains(t, current.CheckEquivalent(other), "inequivalent arg")
	}
}

func TestPolicyMergesWithArguments(t *testing.T) {
	policy := must.Get(fieldtable.TableFromMap(fields{
		"max-length": 5, "message-ttl": 900, "dead-letter-exchange": "policy", "overflow": "reject-publish", "delivery-limit": -1, "max-age": "1h",
	}))
	classic := newDurableSpec(fields{"x-max-length": 9, "x-message-ttl": 100, "x-dead-letter-exchange": "own"}).mergeSettings(policy)
	must.Equal(t, classic.MaxLength, 5)
	must.Equal(t, classic.MessageTTL, 100)
	must.Equal(t, classic.DeadLetterExchange, "own")
	must.Equal(t, classic.Overflow, RejectPublish)

	quorum := newDurableSpec(fields{"x-queue-type": "quorum"}).mergeSettings(policy)
	must.Equal(t, quorum.DeliveryLimit, Unlimited)

	stream := newDurableSpec(fields{"x-queue-type": "stream"}).mergeSettings(policy)
	must.Equal(t, stream.MessageTTL, 3_600_000)
	must.Equal(t, stream.MaxLength, Unlimited)
	must.Equal(t, stream.HasDeadLetterExchange, false)
}

func TestArgumentErrorNamesValueAndLimit(t *testing.T) {
	for expectedText, arguments := range map[string]fields{
		`must be an integer, not the string "60s"`:     {"x-message-ttl": "60s"},
		"must be an integer, not 1.5 (field type 'd')": {"x-message-ttl": 1.5},
		"must be a boolean, not void":                  {"x-single-active-consumer": nil},
		"at most 255 bytes, not of field type 'A'":     {"x-dead-letter-exchange": []any{}},
		"0 is less than 1, the minimum":                {"x-expires": 0},
		"256 is more than 255, the maximum":            {"x-max-priority": 256},
		"not supported by a classic queue":             {"x-delivery-limit": 5},
	} {
		must.ErrorContains(t, newDurableSpec(arguments).Validate(), expectedText)
	}
}
