package management

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// definitionsFile is a complete or partial export from RabbitMQ or WrenMQ.
type definitionsFile struct {
	OriginalVHost    string                `json:"original_vhost_name"`
	VHosts           []vhostDefinition     `json:"vhosts"`
	Roles            []auth.Role           `json:"roles"`
	Users            []userDefinition      `json:"users"`
	Permissions      []Permission          `json:"permissions"`
	TopicPermissions []TopicPermission     `json:"topic_permissions"`
	Policies         []api.Policy          `json:"policies"`
	Exchanges        []exchangeDefinition  `json:"exchanges"`
	Queues           []api.QueueDefinition `json:"queues"`
	Bindings         []bindingDefinition   `json:"bindings"`
	Parameters       []runtimeParameter    `json:"parameters"`
	GlobalParameters []runtimeParameter    `json:"global_parameters"`
}

type runtimeParameter struct {
	Component string          `json:"component"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

var (
	sectionKeys = []string{
		"vhosts", "roles", "users", "permissions", "topic_permissions", "policies", "exchanges", "queues", "bindings",
		"parameters", "global_parameters",
	}
	// metadataKeys are top-level keys that the import ignores. A virtual host's limits
	// also appear among its parameters, where they are reported.
	metadataKeys = []string{
		"rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
		"original_cluster_name", "original_vhost_name", "explanation", "description", "metadata", "limits",
	}
)

// CheckDefinitions returns the error that Import would return for parsing text.
func CheckDefinitions(text []byte) error { return new(importer).parseFile(text) }

func (im *importer) parseFile(text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the definitions are empty: the export may have failed")
	}
	var fields map[string]json.RawMessage
	if err := cmp.Or(decodeJSON(text, &fields), decodeJSON(text, &im.file)); err != nil {
		return err
	}
	isDefinitionsFile := len(fields) == 0
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if slices.Contains(sectionKeys, name) {
			isDefinitionsFile = true
		} else if !slices.Contains(metadataKeys, name) {
			im.recordSkipped(fmt.Sprintf("section %q", name), errors.New("definitions have no such section"))
		}
	}
	if !isDefinitionsFile {
		return fmt.Errorf("the JSON is not definitions: expected at least one of the keys %v", sectionKeys)
	}
	return nil
}
