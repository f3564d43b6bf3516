package management_test

import "testing"

func TestUsersRolesAndRules(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(201, `PUT roles/dash {"rules":[{"access":"read","filter":"site/#"}]}`)
	bob := operator.addUser("bob", `"tags":"management"`)
	operator.expectResponse(200, "GET users/without-permissions", "bob")
	operator.asUser(operatorName, "If-None-Match", "*").expectResponse(412, "PUT users/bob")
	operator.expectResponse(404, "PUT users/bob/roles/nothing")
	operator.expectResponse(204, "PUT users/bob/roles/dash")
	operator.expectResponse(400, "DELETE roles/dash", "bob")
	bob.expectResponse(200, "GET mqtt/retained/%2F?filter=site/a")

	operator.expectResponse(201, `POST users/bob/rules {"deny":true,"filter":"site/a"}`)
	bob.expectResponse(401, "GET mqtt/retained/%2F?filter=site/a")
	operator.expectResponse(404, "DELETE users/bob/rules?filter=site/a")
	operator.expectResponse(204, "DELETE users/bob/rules?filter=site/a&deny=true")
	operator.expectResponse(400, `POST roles/dash/rules {"filter":"a/#/b"}`)
	operator.expectResponse(204, `PATCH users/bob {"tags":"monitoring"}`)
	bob.expectResponse(200, "GET summary")

	operator.expectResponse(400, `PUT permissions/%2F/bob {"read":".*"}`)
	operator.expectResponse(201, `PUT permissions/%2F/bob {"configure":"^b","write":"","read":""}`)
	bob.expectResponse(201, "PUT queues/%2F/b")
	bob.expectResponse(401, "PUT queues/%2F/c")
	operator.expectResponse(201, `PUT topic-permissions/%2F/bob {"exchange":"amq.topic","write":"^a","read":".*"}`)
	operator.Kill()
	operator.Restart()
	operator.expectResponse(200, "GET users/bob", `"roles":["dash"]`, "monitoring")
	operator.expectResponse(200, "GET topic-permissions/%2F/bob", "^a")
	operator.expectResponse(204, "DELETE vhosts/%2F")
	operator.expectResponse(200, "GET permissions", "[]")
	operator.expectResponse(204, `POST users/bulk-delete {"users":["bob","nobody"]}`)
	bob.expectResponse(401, "GET whoami")
}

// Tools such as Ansible put the same user again at each run.
func TestUnchangedPasswordKeepsHash(t *testing.T) {
	operator := startBroker(t)
	operator.addUser("bob", `"tags":""`)
	before := operator.expectResponse(200, "GET users/bob")
	operator.expectResponse(204, `PUT users/bob {"password":"bob"}`)
	operator.expectResponse(200, "GET users/bob", before)
	operator.expectResponse(204, `PUT users/bob {"password":"other"}`)
	operator.expectResponse(200, "GET users/bob", "!"+before)
}
