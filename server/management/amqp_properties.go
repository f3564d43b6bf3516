package management

import (
	"fmt"
	"math"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// mapTextProperties maps JSON names to the short-string properties of p.
func mapTextProperties(p *amqpcodec.Properties) map[string]textProperty {
	return map[string]textProperty{
		"content_type": {amqpcodec.HasContentType, &p.ContentType}, "content_encoding": {amqpcodec.HasContentEncoding, &p.ContentEncoding},
		"correlation_id": {amqpcodec.HasCorrelationID, &p.CorrelationID}, "reply_to": {amqpcodec.HasReplyTo, &p.ReplyTo},
		"expiration": {amqpcodec.HasExpiration, &p.Expiration}, "message_id": {amqpcodec.HasMessageID, &p.MessageID},
		"type": {amqpcodec.HasType, &p.Type}, "user_id": {amqpcodec.HasUserID, &p.UserID},
		"app_id": {amqpcodec.HasAppID, &p.AppID}, "cluster_id": {amqpcodec.HasClusterID, &p.ClusterID},
	}
}

type textProperty struct {
	flag  amqpcodec.PropertyFlags
	value *[]byte
}

func describeProperties(p amqpcodec.Properties) jsonObject {
	description := jsonObject{}
	add := func(name string, flag amqpcodec.PropertyFlags, value any) {
		if p.Has(flag) {
			description[name] = value
		}
	}
	for name, text := range mapTextProperties(&p) {
		add(name, text.flag, string(*text.value))
	}
	add("headers", amqpcodec.HasHeaders, p.Headers.Map())
	add("delivery_mode", amqpcodec.HasDeliveryMode, p.DeliveryMode)
	add("priority", amqpcodec.HasPriority, p.Priority)
	add("timestamp", amqpcodec.HasTimestamp, p.Timestamp)
	return description
}

// maxPropertiesBytes fits in a content header frame at a frame_max of 128 KiB.
const maxPropertiesBytes = 128<<10 - 32

func encodeProperties(properties api.Table) ([]byte, error) {
	var p amqpcodec.Properties
	texts := mapTextProperties(&p)
	for name, value := range fieldtable.Table(properties).All() {
		n, isNumber := value.Int()
		var flag amqpcodec.PropertyFlags
		ok := isNumber && n >= 0
		switch text, isText := texts[string(name)]; {
		case isText:
			*text.value, ok = value.Text()
			flag, ok = text.flag, ok && len(*text.value) <= fieldtable.MaxShortString
		case string(name) == "headers":
			flag = amqpcodec.HasHeaders
			p.Headers, ok = value.Table()
		case string(name) == "delivery_mode":
			flag, p.DeliveryMode = amqpcodec.HasDeliveryMode, uint8(n)
			ok = ok && n <= amqpcodec.Persistent
		case string(name) == "priority":
			flag, p.Priority = amqpcodec.HasPriority, uint8(n)
			ok = ok && n <= math.MaxUint8
		case string(name) == "timestamp":
			flag, p.Timestamp = amqpcodec.HasTimestamp, uint64(n)
		default:
			return nil, fmt.Errorf("%q is not a message property: put it under headers", name)
		}
		if !ok {
			return nil, fmt.Errorf("the property %s has a value of the wrong type or size", name)
		}
		p.Flags |= flag
	}
	if block := p.Append(nil); len(block) <= maxPropertiesBytes {
		return block, nil
	}
	return nil, newTooLargeError("the set of properties", maxPropertiesBytes)
}
