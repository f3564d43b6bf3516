package management

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/session"
)

// toWallTime converts a time of the broker's clock to UTC, rounded to seconds.
func (a *API) toWallTime(t clock.Time) time.Time {
	return time.Now().Add(a.Store.Clock().Until(t)).Round(time.Second).UTC()
}

func (a *API) describeClient(b *bridge.Bridge, info *session.Info) api.Client {
	client := api.Client{
		Name: info.ClientID, VHost: b.VHost.Name(), User: info.User.Name(),
		Since: a.toWallTime(info.OfflineSince), Address: info.LastAddress, DisconnectReason: info.DisconnectReason,
		SessionExpiry: info.Expiry, HasWill: info.HasWill, SubscriptionCount: len(info.Subscriptions),
		Queued: info.Queued, QueuedBytes: info.QueuedBytes, InFlight: info.InFlight, Drops: info.Drops,
	}
	if p := info.Peer; p != nil {
		client.Connected = true
		client.Since, client.Address = a.toWallTime(p.ConnectedAt), p.Address
		client.Protocol, client.KeepAlive = p.Version, int(p.KeepAlive.Seconds())
	}
	return client
}

// visibleBridges returns the MQTT bridges of c.visibleVHosts.
func (c *requestContext) visibleBridges() (all []*bridge.Bridge) {
	for _, v := range c.visibleVHosts() {
		if b := c.MQTT.Get(v.Name()); b != nil {
			all = append(all, b)
		}
	}
	return all
}

// findBridge returns the MQTT bridge of c.vhost.
func (c *requestContext) findBridge() (*bridge.Bridge, error) {
	if b := c.MQTT.Get(c.vhost.Name()); b != nil {
		return b, nil
	}
	return nil, newUnavailableError(fmt.Sprintf("MQTT is unavailable in virtual host %q; see the broker's log for the cause", c.vhost.Name()))
}

type clientRow struct {
	session.Summary
	bridge *bridge.Bridge
}

// hasTagOrOwnsSession compares users by identity, since a name can be reused after its
// user is deleted.
func (c *requestContext) hasTagOrOwnsSession(s session.Summary, tag string) bool {
	return c.hasTag(tag) || s.User == c.user
}

// visibleSessions yields the sessions that the caller may view.
func (c *requestContext) visibleSessions(yield func(clientRow) bool) {
	mayViewAll := c.hasTag(auth.TagMonitoring)
	for _, b := range c.visibleBridges() {
		for s := range b.Sessions.Summaries {
			if (mayViewAll || s.User == c.user) && !yield(clientRow{s, b}) {
				return
			}
		}
	}
}

// allClientIDs yields a row for every session, with only the client ID set. It does
// not check ownership, so it is only for callers with the monitoring tag.
func (c *requestContext) allClientIDs(yield func(clientRow) bool) {
	for _, b := range c.visibleBridges() {
		for id := range b.Sessions.UnsortedClientIDs {
			if !yield(clientRow{session.Summary{ClientID: id}, b}) {
				return
			}
		}
	}
}

func (c *requestContext) listClients() error {
	user, byUser := c.query.Get("user"), c.query.Has("user")
	connected, byState := c.getBoolParam("connected"), c.query.Has("connected")
	rows := func(yield func(clientRow) bool) {
		for s := range c.visibleSessions {
			if (!byUser || s.User.Name() == user) && (!byState || s.Connected == connected) && !yield(s) {
				return
			}
		}
	}
	if c.hasTag(auth.TagMonitoring) && !byUser && !byState && cmp.Or(c.query.Get("sort"), "name") == "name" {
		rows = c.allClientIDs
	}
	return listSource[clientRow]{
		rows:    rows,
		getName: func(s clientRow) string { return s.ClientID },
		describe: func(s clientRow) any {
			if info, ok := s.bridge.Sessions.Info(s.ClientID); ok && (s.User == nil || info.User == s.User) {
				return c.describeClient(s.bridge, &info)
			}
			return nil
		},
		sortKeyFuncs: map[string]func(clientRow) sortKey{
			"name":         func(s clientRow) sortKey { return sortKey{text: s.bridge.VHost.Name()} },
			"user":         func(s clientRow) sortKey { return sortKey{text: s.User.Name()} },
			"queued":       func(s clientRow) sortKey { return sortKey{number: float64(s.Queued)} },
			"queued_bytes": func(s clientRow) sortKey { return sortKey{number: float64(s.QueuedBytes)} },
			"in_flight":    func(s clientRow) sortKey { return sortKey{number: float64(s.InFlight)} },
			"drops":        func(s clientRow) sortKey { return sortKey{number: float64(s.Drops)} },
		},
	}.send(c)
}

// findClient returns the bridge and client ID of the session in the path. The caller
// must own the session or have tag.
func (c *requestContext) findClient(tag string) (*bridge.Bridge, string, error) {
	b, err := c.findBridge()
	if err != nil {
		return nil, "", err
	}
	switch s, ok := b.Sessions.GetSummary(c.params["client"]); {
	case !ok || !c.hasTagOrOwnsSession(s, auth.TagMonitoring):
		return nil, "", newNoSuchObjectError("client", c.params["client"])
	case !c.hasTagOrOwnsSession(s, tag):
		return nil, "", errNotOwner
	default:
		return b, s.ClientID, nil
	}
}

func (c *requestContext) getClient() error {
	b, id, err := c.findClient(auth.TagMonitoring)
	if err != nil {
		return err
	}
	info, ok := b.Sessions.Info(id)
	if !ok {
		return newNoSuchObjectError("client", id)
	}
	client := c.describeClient(b, &info)
	client.Subscriptions = []api.Subscription{}
	for _, sub := range info.Subscriptions {
		client.Subscriptions = append(client.Subscriptions, api.Subscription(sub))
	}
	slices.SortFunc(client.Subscriptions, func(a, b api.Subscription) int { return cmp.Compare(a.Filter, b.Filter) })
	return c.sendJSON(c.selectColumns(client))
}

func (c *requestContext) disconnectClient() error {
	b, id, err := c.findClient(auth.TagAdministrator)
	if err == nil && !b.Sessions.Kick(id) {
		err = newNotFoundError(fmt.Sprintf("client %q is not connected", id))
	}
	return c.respondNoContent(0, err)
}

func (c *requestContext) deleteClient() error {
	b, id, err := c.findClient(auth.TagAdministrator)
	if err != nil {
		return err
	}
	position, _ := b.Sessions.Delete(id)
	return c.respondNoContent(position, nil)
}

func (c *requestContext) listGroups() error {
	var groups []api.Group
	for _, b := range c.visibleBridges() {
		for _, g := range b.Sessions.Groups() {
			groups = append(groups, api.Group{
				Name: g.Filter, VHost: b.VHost.Name(), Members: g.Members,
				Queued: g.Queued, QueuedBytes: g.QueuedBytes,
			})
		}
	}
	slices.SortFunc(groups, func(a, b api.Group) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return sendList(c, groups, func(g api.Group) string { return g.Name })
}
