package management

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// vhostMetadata is the operator's description and tags of a virtual host. It does not
// affect the broker's behaviour.
type vhostMetadata struct {
	Description string    `json:"description"`
	Tags        api.Names `json:"tags"`
}

type vhostMetadataTable struct {
	mu   sync.Mutex
	byID map[store.ID]vhostMetadata
}

func makeVHostMetadataKey(id store.ID) store.Key {
	return store.Key{Kind: store.KindSetting, Owner: id, Item: store.HashName([]byte("vhost-note"))}
}

func (n *vhostMetadataTable) load(s *store.Store) error {
	n.byID = map[store.ID]vhostMetadata{}
	return s.Load(store.KindSetting, func(key store.Key, value []byte) error {
		if key != makeVHostMetadataKey(key.Owner) {
			return nil
		}
		var metadata vhostMetadata
		err := json.Unmarshal(value, &metadata)
		n.byID[key.Owner] = metadata
		return err
	})
}

func (n *vhostMetadataTable) get(v *broker.VHost) vhostMetadata {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byID[v.ID()]
}

func (n *vhostMetadataTable) set(s *store.Store, v *broker.VHost, metadata vhostMetadata) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if metadata.Description != "" || len(metadata.Tags) > 0 {
		record, _ := json.Marshal(metadata) // marshalling strings cannot fail
		n.byID[v.ID()] = metadata
		s.Set(makeVHostMetadataKey(v.ID()), record)
	} else if _, had := n.byID[v.ID()]; had {
		delete(n.byID, v.ID())
		s.Delete(makeVHostMetadataKey(v.ID()))
	}
}

// vhostDefinition is the declaration of a virtual host. RabbitMQ exports the settings
// under metadata, and newer versions also at the top level.
type vhostDefinition struct {
	Name string `json:"name"`
	vhostSettings
	Metadata *vhostSettings `json:"metadata,omitempty"`
}

type vhostSettings struct {
	vhostMetadata
	DefaultQueueType string   `json:"default_queue_type,omitempty"`
	Tracing          api.Flag `json:"tracing,omitempty"`
}

// validate returns an error for a setting that WrenMQ does not support.
func (s *vhostSettings) validate() error {
	switch {
	case !slices.Contains([]string{"", "undefined", "classic"}, s.DefaultQueueType):
		return fmt.Errorf("default_queue_type must be classic, not %.40q: declare other queues with x-queue-type", s.DefaultQueueType)
	case bool(s.Tracing):
		return errors.New("tracing is not supported: watch messages with `wrenmq sub`")
	}
	return nil
}

func (c *requestContext) describeVHost(v *broker.VHost) any {
	metadata := c.vhostMetadata.get(v)
	description := jsonObject{
		"name": v.Name(), "description": metadata.Description, "tags": metadata.Tags, "metadata": metadata,
		"default_queue_type": "classic", "tracing": false, "cluster_state": jsonObject{c.nodeName: "running"},
	}
	maps.Copy(description, describeQueueTotals(countAMQPContents([]*broker.VHost{v}).QueueBacklog))
	return description
}

func (c *requestContext) listVHosts() error {
	return listSource[*broker.VHost]{rows: slices.Values(c.visibleVHosts()), getName: (*broker.VHost).Name, describe: c.describeVHost}.send(c)
}

func (c *requestContext) putVHost() error {
	var settings vhostSettings
	if err := c.readJSON(&settings); err != nil {
		return err
	}
	if err := settings.validate(); err != nil {
		return err
	}
	created := c.Broker.FindVHost(c.params["name"]) == nil
	v, _, err := c.Broker.AddVHost(c.params["name"])
	if err == nil {
		c.vhostMetadata.set(c.Store, v, settings.vhostMetadata)
	}
	return c.respondAfterSync(created, c.Store.LastDurablePosition(), err)
}

// deleteVHost removes the rights first. A crash in between then leaves a virtual host
// to delete again, not rights that a new one of the same name would inherit.
func (c *requestContext) deleteVHost() error {
	if err := c.Users.DropVHost(c.vhost.Name()); err != nil {
		return err
	}
	c.vhostMetadata.set(c.Store, c.vhost, vhostMetadata{})
	return c.respondNoContent(c.Broker.DeleteVHost(c.vhost.Name()))
}
