package management

import (
	"net/http"
	"net/http/pprof"
	"net/url"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// route is one method on one resource.
type route struct {
	// pattern is the method and the path under /api/. A {vhost} must exist and be
	// accessible to the caller.
	pattern     string
	requiredTag string
	handle      func(*requestContext) error
}

func buildRoutes() []route {
	const (
		anyUser     = auth.TagManagement
		policymaker = auth.TagPolicymaker
		monitoring  = auth.TagMonitoring
		admin       = auth.TagAdministrator
	)
	return []route{
		{"GET summary", monitoring, func(c *requestContext) error { return c.sendJSON(c.Summary()) }},
		{"GET overview", anyUser, (*requestContext).getOverview},
		{"GET whoami", anyUser, (*requestContext).getCurrentUser},
		{"GET cluster-name", anyUser, func(c *requestContext) error { return c.sendJSON(jsonObject{"name": c.nodeName}) }},
		{"GET nodes", monitoring, func(c *requestContext) error { return c.sendJSON([]jsonObject{c.describeNode()}) }},
		{"GET nodes/{node}", monitoring, (*requestContext).getNode},

		{"GET aliveness-test/{vhost}", anyUser, (*requestContext).checkReady},
		{"GET health/checks/alarms", anyUser, (*requestContext).checkAlarms},
		{"GET health/checks/local-alarms", anyUser, (*requestContext).checkAlarms},
		{"GET health/checks/store", anyUser, (*requestContext).checkStore},
		{"GET health/checks/certificate-expiration/{within}/{unit}", anyUser, (*requestContext).checkCertificate},
		{"GET health/checks/port-listener/{port}", anyUser, (*requestContext).checkPort},
		{"GET health/checks/protocol-listener/{protocols}", anyUser, (*requestContext).checkProtocols},
		{"GET health/checks/virtual-hosts", anyUser, (*requestContext).checkVHosts},
		{"GET health/checks/is-in-service", anyUser, (*requestContext).checkReady},
		{"GET health/checks/ready-to-serve-clients", anyUser, (*requestContext).checkReady},
		{"GET health/checks/node-is-quorum-critical", anyUser, (*requestContext).checkReady},

		{"GET vhosts", anyUser, (*requestContext).listVHosts},
		{"GET vhosts/{vhost}", anyUser, func(c *requestContext) error { return c.sendJSON(c.describeVHost(c.vhost)) }},
		{"PUT vhosts/{name}", admin, (*requestContext).putVHost},
		{"DELETE vhosts/{vhost}", admin, (*requestContext).deleteVHost},
		{"GET vhosts/{vhost}/connections", anyUser, (*requestContext).listConnections},
		{"GET vhosts/{vhost}/channels", anyUser, (*requestContext).listChannels},
		{"GET vhosts/{vhost}/permissions", admin, (*requestContext).listPermissions},
		{"GET vhosts/{vhost}/topic-permissions", admin, (*requestContext).listTopicPermissions},

		{"GET users", admin, (*requestContext).listUsers},
		{"GET users/without-permissions", admin, (*requestContext).listUsersWithoutRights},
		{"POST users/bulk-delete", admin, (*requestContext).deleteUsers},
		{"POST users/import-mosquitto", admin, (*requestContext).importMosquitto},
		{"GET users/{user}", admin, (*requestContext).getUser},
		{"PUT users/{user}", admin, (*requestContext).putUser},
		{"PATCH users/{user}", admin, (*requestContext).putUser},
		{"DELETE users/{user}", admin, (*requestContext).deleteUser},
		{"GET users/{user}/permissions", admin, (*requestContext).listPermissions},
		{"GET users/{user}/topic-permissions", admin, (*requestContext).listTopicPermissions},
		{"PUT users/{user}/roles/{role}", admin, (*requestContext).grantRole},
		{"DELETE users/{user}/roles/{role}", admin, (*requestContext).revokeRole},
		{"POST users/{user}/rules", admin, (*requestContext).addRule},
		{"DELETE users/{user}/rules", admin, (*requestContext).deleteRules},

		{"GET roles", admin, (*requestContext).listRoles},
		{"GET roles/{role}", admin, (*requestContext).getRole},
		{"PUT roles/{role}", admin, (*requestContext).putRole},
		{"DELETE roles/{role}", admin, (*requestContext).deleteRole},
		{"POST roles/{role}/rules", admin, (*requestContext).addRule},
		{"DELETE roles/{role}/rules", admin, (*requestContext).deleteRules},
		{"PUT roles/{role}/permissions/{vhost}", admin, (*requestContext).putPermission},
		{"DELETE roles/{role}/permissions/{vhost}", admin, (*requestContext).deletePermission},

		{"GET permissions", admin, (*requestContext).listPermissions},
		{"GET permissions/{vhost}/{user}", admin, (*requestContext).getPermission},
		{"PUT permissions/{vhost}/{user}", admin, (*requestContext).putPermission},
		{"DELETE permissions/{vhost}/{user}", admin, (*requestContext).deletePermission},
		{"GET topic-permissions", admin, (*requestContext).listTopicPermissions},
		{"GET topic-permissions/{vhost}/{user}", admin, (*requestContext).getTopicPermissions},
		{"PUT topic-permissions/{vhost}/{user}", admin, (*requestContext).putTopicPermission},
		{"DELETE topic-permissions/{vhost}/{user}", admin, (*requestContext).deleteTopicPermissions},
		{"DELETE topic-permissions/{vhost}/{user}/{exchange}", admin, (*requestContext).deleteTopicPermissions},

		{"GET connections", anyUser, (*requestContext).listConnections},
		{"GET connections/username/{user}", anyUser, (*requestContext).listConnections},
		{"DELETE connections/username/{user}", anyUser, (*requestContext).closeUserConnections},
		{"GET connections/{connection}", anyUser, (*requestContext).getConnection},
		{"DELETE connections/{connection}", anyUser, (*requestContext).closeConnection},
		{"GET connections/{connection}/channels", anyUser, (*requestContext).listChannels},
		{"GET channels", anyUser, (*requestContext).listChannels},
		{"GET channels/{channel}", anyUser, (*requestContext).getChannel},
		{"GET consumers", anyUser, (*requestContext).listConsumers},
		{"GET consumers/{vhost}", anyUser, (*requestContext).listConsumers},

		{"GET exchanges", anyUser, (*requestContext).listExchanges},
		{"GET exchanges/{vhost}", anyUser, (*requestContext).listExchanges},
		{"GET exchanges/{vhost}/{exchange}", anyUser, (*requestContext).getExchange},
		{"PUT exchanges/{vhost}/{exchange}", anyUser, (*requestContext).putExchange},
		{"DELETE exchanges/{vhost}/{exchange}", anyUser, (*requestContext).deleteExchange},
		{"POST exchanges/{vhost}/{exchange}/publish", anyUser, (*requestContext).publishAMQP},
		{"GET exchanges/{vhost}/{exchange}/bindings/source", anyUser, (*requestContext).listBindings},
		{"GET exchanges/{vhost}/{destination}/bindings/destination", anyUser, (*requestContext).listBindings},

		{"GET queues", anyUser, (*requestContext).listQueues},
		{"GET queues/{vhost}", anyUser, (*requestContext).listQueues},
		{"GET queues/{vhost}/{queue}", anyUser, (*requestContext).getQueue},
		{"PUT queues/{vhost}/{queue}", anyUser, (*requestContext).putQueue},
		{"DELETE queues/{vhost}/{queue}", anyUser, (*requestContext).deleteQueue},
		{"DELETE queues/{vhost}/{queue}/contents", anyUser, (*requestContext).purgeQueue},
		{"POST queues/{vhost}/{queue}/get", anyUser, (*requestContext).getMessages},
		{"GET queues/{vhost}/{queue}/bindings", anyUser, (*requestContext).listBindings},

		{"GET bindings", anyUser, (*requestContext).listBindings},
		{"GET bindings/{vhost}", anyUser, (*requestContext).listBindings},
		{"GET bindings/{vhost}/e/{exchange}/q/{queue}", anyUser, (*requestContext).listBindings},
		{"POST bindings/{vhost}/e/{exchange}/q/{queue}", anyUser, (*requestContext).createBinding},
		{"GET bindings/{vhost}/e/{exchange}/q/{queue}/{key}", anyUser, (*requestContext).getBinding},
		{"DELETE bindings/{vhost}/e/{exchange}/q/{queue}/{key}", anyUser, (*requestContext).deleteBinding},
		{"GET bindings/{vhost}/e/{exchange}/e/{destination}", anyUser, (*requestContext).listBindings},
		{"POST bindings/{vhost}/e/{exchange}/e/{destination}", anyUser, (*requestContext).createBinding},
		{"GET bindings/{vhost}/e/{exchange}/e/{destination}/{key}", anyUser, (*requestContext).getBinding},
		{"DELETE bindings/{vhost}/e/{exchange}/e/{destination}/{key}", anyUser, (*requestContext).deleteBinding},

		{"GET policies", anyUser, (*requestContext).listPolicies},
		{"GET policies/{vhost}", anyUser, (*requestContext).listPolicies},
		{"GET policies/{vhost}/{policy}", anyUser, (*requestContext).getPolicy},
		{"PUT policies/{vhost}/{policy}", policymaker, (*requestContext).putPolicy},
		{"DELETE policies/{vhost}/{policy}", policymaker, (*requestContext).deletePolicy},

		{"GET definitions", admin, (*requestContext).exportDefinitions},
		{"GET definitions/{vhost}", admin, (*requestContext).exportDefinitions},
		{"POST definitions", admin, (*requestContext).importDefinitions},
		{"POST definitions/{vhost}", admin, (*requestContext).importDefinitions},

		{"GET mqtt/clients", anyUser, (*requestContext).listClients},
		{"GET mqtt/clients/{vhost}", anyUser, (*requestContext).listClients},
		{"GET mqtt/clients/{vhost}/{client}", anyUser, (*requestContext).getClient},
		{"DELETE mqtt/clients/{vhost}/{client}", anyUser, (*requestContext).deleteClient},
		{"DELETE mqtt/clients/{vhost}/{client}/connection", anyUser, (*requestContext).disconnectClient},
		{"GET mqtt/groups", anyUser, (*requestContext).listGroups},
		{"GET mqtt/groups/{vhost}", anyUser, (*requestContext).listGroups},
		{"GET mqtt/refusals", monitoring, (*requestContext).listRefusals},
		{"GET mqtt/route/{vhost}", monitoring, (*requestContext).explainRoute},
		{"GET mqtt/retained/{vhost}", anyUser, (*requestContext).listRetained},
		{"DELETE mqtt/retained/{vhost}", anyUser, (*requestContext).deleteRetained},
		{"POST mqtt/publish/{vhost}", anyUser, (*requestContext).publishMQTT},
		{"GET mqtt/feed/{vhost}", anyUser, (*requestContext).streamFeed},

		{"GET uplinks", monitoring, func(c *requestContext) error { return c.sendJSON(c.Uplinks.Statuses()) }},
		{"GET uplinks/{uplink}", monitoring, withUplink((*requestContext).getUplink)},
		{"GET uplinks/{uplink}/parked", monitoring, withUplink((*requestContext).listParked)},
		{"POST uplinks/{uplink}/parked/retry", admin, withUplink((*requestContext).retryParked)},
		{"POST uplinks/{uplink}/parked/{id}/retry", admin, withUplink((*requestContext).retryParked)},
		{"DELETE uplinks/{uplink}/parked", admin, withUplink((*requestContext).discardParked)},
		{"DELETE uplinks/{uplink}/parked/{id}", admin, withUplink((*requestContext).discardParked)},
		{"POST uplinks/{uplink}/move/{to}", admin, withUplink((*requestContext).moveUplink)},
		{"DELETE uplinks/{uplink}/contents", admin, withUplink((*requestContext).purgeUplink)},
	}
}

// matchPath returns the path parameters, or nil if segments do not match pattern.
//
// http.ServeMux is unsuitable: it treats the segment %2F, the default virtual host, as
// a trailing slash, and it redirects the empty segment that names the default
// exchange.
func matchPath(pattern string, segments []string) map[string]string {
	if strings.Count(pattern, "/")+1 != len(segments) {
		return nil
	}
	params, i := map[string]string{}, 0
	for part := range strings.SplitSeq(pattern, "/") {
		if name, ok := strings.CutPrefix(part, "{"); ok {
			params[strings.TrimSuffix(name, "}")] = segments[i]
		} else if part != segments[i] {
			return nil
		}
		i++
	}
	return params
}

func (c *requestContext) dispatch() error {
	path := c.r.URL.EscapedPath()
	if profile, ok := strings.CutPrefix(path, "/debug/pprof/"); ok {
		return c.serveProfile(profile)
	}
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(path, "/api/"), "/"), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath is well formed
	}
	var allowed []string
	for _, r := range c.routes {
		method, pattern, _ := strings.Cut(r.pattern, " ")
		c.params = matchPath(pattern, segments)
		if c.params == nil {
			continue
		}
		if method == c.r.Method {
			return c.invokeRoute(r)
		}
		allowed = append(allowed, method)
	}
	if allowed == nil {
		return newNoSuchObjectError("resource", c.r.URL.Path)
	}
	slices.Sort(allowed)
	c.w.Header().Set("Allow", strings.Join(slices.Compact(allowed), ", "))
	return &api.Error{Status: http.StatusMethodNotAllowed, Kind: "method_not_allowed", Reason: "use " + c.w.Header().Get("Allow")}
}

func (c *requestContext) invokeRoute(r route) error {
	if !c.hasTag(r.requiredTag) {
		return newNotAuthorisedError("Not " + strings.TrimSuffix(r.requiredTag, "ing") + " user")
	}
	if name, ok := c.params["vhost"]; ok {
		if err := c.selectVHost(name); err != nil {
			return err
		}
	}
	for _, param := range []string{"exchange", "destination"} {
		if c.params[param] == "amq.default" {
			c.params[param] = ""
		}
	}
	return r.handle(c)
}

func (c *requestContext) serveProfile(name string) error {
	if !c.hasTag(auth.TagAdministrator) {
		return newNotAuthorisedError("Not administrator user")
	}
	switch name {
	case "profile":
		pprof.Profile(c.w, c.r)
	case "trace":
		pprof.Trace(c.w, c.r)
	default:
		pprof.Index(c.w, c.r)
	}
	return nil
}
