package api

// QueueDefinition is the declaration of a queue in requests and definitions files.
type QueueDefinition struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    *Flag  `json:"durable"`
	AutoDelete Flag   `json:"auto_delete"`
	Arguments  Table  `json:"arguments"`
}

// Queue is a queue and its state.
type Queue struct {
	QueueDefinition
	Exclusive        bool   `json:"exclusive"`
	Node             string `json:"node"`
	State            string `json:"state"`
	Policy           string `json:"policy,omitempty"`
	PolicyDefinition Table  `json:"effective_policy_definition"`

	Messages       int64      `json:"messages"`
	Ready          int64      `json:"messages_ready"`
	Unacknowledged int64      `json:"messages_unacknowledged"`
	Delayed        int64      `json:"messages_delayed"`
	ReadyBytes     int64      `json:"message_bytes_ready"`
	Consumers      int        `json:"consumers"`
	Stats          QueueStats `json:"message_stats"`
	// ConsumerDetails is omitted in list responses.
	ConsumerDetails []map[string]any `json:"consumer_details,omitzero"`
}

// QueueStats count a queue's messages since the broker started.
type QueueStats struct {
	Published    uint64 `json:"publish"`
	Delivered    uint64 `json:"deliver_get"`
	Redelivered  uint64 `json:"redeliver"`
	Acknowledged uint64 `json:"ack"`
}

// Policy applies settings to the queues, sessions or exchanges whose names match Pattern.
type Policy struct {
	VHost string `json:"vhost,omitempty"`
	Name  string `json:"name"`
	// Pattern is required. It is a pointer because an empty pattern matches every name.
	Pattern    *string `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Definition Table   `json:"definition"`
	Priority   Integer `json:"priority"`
}

// Report is the response to an import of definitions that skipped entries.
type Report struct {
	LeftOut []Omission `json:"left_out"`
}

// Omission is an entry, or a part of one, that was not imported.
type Omission struct {
	What   string `json:"what"`
	Reason string `json:"reason"`
}
