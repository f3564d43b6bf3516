package management

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// Ready returns an error if the broker should receive no new clients. A memory or disk
// alarm does not affect readiness, since consumers must connect to clear it.
func (a *API) Ready() error {
	if a.Store.Alarms()&store.AlarmJournal != 0 {
		return errors.New("the journal cannot be written")
	}
	return nil
}

// sendHealthResult responds with 200 if healthy, and otherwise with 503, reason and fields.
func (c *requestContext) sendHealthResult(healthy bool, reason string, fields jsonObject) error {
	if healthy {
		return c.sendJSON(jsonObject{"status": "ok"})
	}
	fields["status"], fields["reason"] = "failed", reason
	return c.sendJSONWithStatus(http.StatusServiceUnavailable, fields)
}

func (c *requestContext) checkReady() error {
	if err := c.Ready(); err != nil {
		return c.sendHealthResult(false, err.Error(), jsonObject{})
	}
	return c.sendHealthResult(true, "", nil)
}

func (c *requestContext) checkAlarms() error {
	var alarms []jsonObject
	for _, name := range c.activeAlarms() {
		alarms = append(alarms, jsonObject{"node": c.nodeName, "resource": name})
	}
	return c.sendHealthResult(alarms == nil, "There are alarms in effect", jsonObject{"alarms": alarms})
}

func (c *requestContext) checkStore() error {
	stats := c.Store.Stats()
	return c.sendHealthResult(len(stats.Damage) == 0, "The store was found damaged", jsonObject{"damage": describeDamage(stats), "lost_messages": stats.LostMessages})
}

func (c *requestContext) checkVHosts() error {
	var failedVHosts api.Names
	for _, v := range c.visibleVHosts() {
		if c.MQTT.Get(v.Name()) == nil {
			failedVHosts = append(failedVHosts, v.Name())
		}
	}
	return c.sendHealthResult(failedVHosts == nil, "Some virtual hosts take no MQTT clients", jsonObject{"virtual-hosts": failedVHosts})
}

func (c *requestContext) checkCertificate() error {
	unitCount, err := strconv.ParseUint(c.params["within"], 10, 16)
	daysPerUnit := map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}[c.params["unit"]]
	if err != nil || daysPerUnit == 0 {
		return fmt.Errorf("the period must be an integer up to 65535 and days, weeks, months or years, not %.40q", c.params["within"]+"/"+c.params["unit"])
	}
	expires := c.CertificateExpiry()
	healthy := expires.IsZero() || expires.After(time.Now().AddDate(0, 0, int(unitCount)*daysPerUnit))
	return c.sendHealthResult(healthy, "Certificates expiring", jsonObject{"expires_on": expires})
}

func (c *requestContext) checkPort() error {
	port, err := strconv.ParseUint(c.params["port"], 10, 16)
	if err != nil {
		return fmt.Errorf("port must be an integer from 0 to 65535, not %.40q", c.params["port"])
	}
	ports := []uint16{}
	for _, l := range c.Listeners() {
		ports = append(ports, l.Address.Port())
	}
	if slices.Contains(ports, uint16(port)) {
		return c.sendJSON(jsonObject{"status": "ok", "port": port})
	}
	return c.sendHealthResult(false, "No active listener", jsonObject{"missing": port, "ports": ports})
}

func (c *requestContext) checkProtocols() error {
	var activeProtocols, missingProtocols api.Names
	isActive := map[string]bool{}
	for _, l := range c.Listeners() {
		activeProtocols = append(activeProtocols, l.rabbitMQProtocol())
		isActive[l.rabbitMQProtocol()], isActive[string(l.Protocol)] = true, true
	}
	isActive["amqp091"] = isActive["amqp"]
	isActive["web-mqtt"] = isActive["ws"]
	isActive["prometheus"] = isActive["metrics"]
	for name := range strings.SplitSeq(c.params["protocols"], ",") {
		if !isActive[strings.ToLower(name)] {
			missingProtocols = append(missingProtocols, name)
		}
	}
	return c.sendHealthResult(missingProtocols == nil, "No active listener", jsonObject{"missing": missingProtocols, "protocols": activeProtocols})
}
