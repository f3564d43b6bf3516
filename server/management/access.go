package management

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/websocket"
)

// authenticate checks the request's basic credentials and the user's management tag,
// and sets c.user and c.grant.
func (c *requestContext) authenticate() error {
	address, _ := netip.ParseAddrPort(c.r.RemoteAddr) // the zero address is not loopback
	name, password, hasCredentials := c.r.BasicAuth()
	recordRefusal := func(kind monitor.RefusalKind, reason string) {
		c.Monitor.Refuse(monitor.Refusal{Kind: kind, Protocol: "http", Address: address, User: name, Reason: reason})
	}
	if isCrossSite(c.r) {
		recordRefusal(monitor.RefusedPermission, "cross-site request from a browser")
		return &api.Error{Status: http.StatusForbidden, Kind: "forbidden", Reason: "cross-site requests are refused"}
	}
	grant, err := c.Users.LoginAndWait(c.r.Context(), auth.Credentials{
		User: name, Password: []byte(password), Address: address.Addr().Unmap(),
		Local: address.Addr().IsLoopback() && websocket.IsLocal(c.r),
	})
	if err == nil && !grant.User.HasTag(auth.TagManagement) {
		recordRefusal(monitor.RefusedPermission, "the user has no management tag")
		return newNotAuthorisedError("Not management user")
	}
	c.grant, c.user = grant, grant.User
	if err == nil {
		return nil
	}
	if hasCredentials || c.Users.SetupMode() { // a browser's first request has no password
		recordRefusal(monitor.RefusedLogin, err.Error())
	}
	switch {
	case errors.Is(err, auth.ErrOverloaded):
		return newUnavailableError("too many concurrent logins; retry later")
	case errors.Is(err, auth.ErrThrottled):
		return &api.Error{Status: http.StatusTooManyRequests, Kind: "too_many_requests", Reason: "too many failed logins; retry in one minute"}
	}
	// The console has its own login form, and sets this header to suppress the browser's dialog.
	if c.r.Header.Get("X-Requested-With") == "" {
		c.w.Header().Set("WWW-Authenticate", `Basic realm="WrenMQ", charset="UTF-8"`)
	}
	return &api.Error{Status: http.StatusUnauthorized, Kind: "not_authorized", Reason: "Not_Authorized"}
}

// isCrossSite applies the cross-origin check for POST to every method: a browser also
// sends cached credentials with GET, and an open feed consumes resources.
func isCrossSite(r *http.Request) bool {
	asPost := *r
	asPost.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&asPost) != nil
}

// hasTag reports whether the caller has tag, or a tag that implies it.
func (c *requestContext) hasTag(tag string) bool { return c.user.HasTag(tag) }

// mayViewVHost reports whether the caller may list the contents of v.
func (c *requestContext) mayViewVHost(v *broker.VHost) bool {
	return c.hasTag(auth.TagMonitoring) || c.user.MayAccessVHost(v.Name())
}

// hasTagOrIsUser reports whether the caller has tag or is the named user.
func (c *requestContext) hasTagOrIsUser(user, tag string) bool {
	return c.hasTag(tag) || c.user.Name() == user
}

// selectVHost checks the caller's access to the named virtual host and sets c.vhost.
// The monitoring tag alone allows only GET.
func (c *requestContext) selectVHost(name string) error {
	if !c.hasTag(auth.TagMonitoring) && !c.user.MayAccessVHost(name) ||
		c.r.Method != http.MethodGet && !c.hasTag(auth.TagAdministrator) && !c.user.MayAccessVHost(name) {
		return newNotAuthorisedError("User not authorised to access virtual host")
	}
	c.vhost = c.Broker.FindVHost(name)
	if c.vhost == nil {
		return newNoSuchObjectError("virtual host", name)
	}
	return nil
}

// visibleVHosts returns c.vhost if the path has one, and otherwise every virtual host
// that the caller may view.
func (c *requestContext) visibleVHosts() []*broker.VHost {
	if c.vhost != nil {
		return []*broker.VHost{c.vhost}
	}
	return slices.DeleteFunc(c.Broker.ListVHosts(), func(v *broker.VHost) bool { return !c.mayViewVHost(v) })
}

// newBrokerClient returns a client of c.vhost with the caller's permissions.
func (c *requestContext) newBrokerClient() *broker.Client { return c.vhost.Client(c.user) }

// mayAccessTopic applies the caller's topic rules. A request has no client ID, so an
// allow rule with %c never matches.
func (c *requestContext) mayAccessTopic(access auth.Access, topic []byte) bool {
	return c.user.MayAccessTopic(access, c.vhost.Name(), "", string(topic))
}
