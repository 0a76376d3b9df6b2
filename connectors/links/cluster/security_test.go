package cluster_test

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/linktest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

func withLogin(password string) func(*node) {
	return func(n *node) {
		n.Config.ClusterUser, n.Config.ClusterPassword = "cluster", settings.Secret{Value: password}
	}
}

func TestStrangersAreRefused(t *testing.T) {
	nodes := newNodes(t, 4)
	for _, n := range nodes {
		n.settings().StaticConnectors = []string{"node0"}
	}
	withLogin("open sesame")(nodes[0])
	withLogin("another")(nodes[1])
	withLogin("open sesame")(nodes[2])
	nodes[2].settings().Name = "another"
	for _, n := range nodes {
		n.Start()
	}
	for index, problem := range []string{"refused", `is named "test"`, "cluster-password"} {
		nodes[index+1].awaitProblem(nodes[0], problem)
	}
	if members := nodes[0].cluster().Members(); len(members) != 1 {
		t.Errorf("the members are %+v", members)
	}
}

func TestNodesMeetOverTLSWithALogin(t *testing.T) {
	nodes, ours := newNodes(t, 5), certificatetest.NewAuthority("ours")
	mesh, outsider, manager := nodes[:3], nodes[3], nodes[4]
	for _, n := range nodes {
		issuer := ours
		if n == outsider {
			issuer = certificatetest.NewAuthority("another")
		}
		files := linktest.Certify(t, issuer.Issue(n.Config.Name), ours)
		n.Config.Acceptors[0] = settings.Acceptor{URL: "tls://127.0.0.1:0", TLS: files}
		n.Config.Acceptors[0].NeedClientAuth = true
		for index, other := range nodes {
			n.Config.Connectors[index].URL, n.Config.Connectors[index].TLS = "tls://"+other.Door.Address(), files
		}
		must(t, userfile.Write(settings.UsersFile(&n.Config), userfile.User{Name: "root", Password: password.Cheap("open sesame"), Roles: []string{"admin"}}))
		if withLogin("open sesame")(n); n == manager {
			n.Config.ClusterUser = "root"
		}
		// No user may do anything, and the second and the third node are only learnt.
		n.Config.SecuritySettings, n.settings().StaticConnectors = []settings.SecuritySetting{{Match: jobs.Name}}, []string{"node0"}
		n.Start()
	}
	outsider.awaitProblem(nodes[0], "")
	manager.awaitProblem(nodes[0], "cluster-user")
	awaitMesh(mesh...)
	worker, large := nodes[2].Consume(jobs), strings.Repeat("x", 1<<20)
	awaitMesh(mesh...)
	nodes[1].SendBodies(jobs, "secret", large)
	worker.Expect("secret", large)
	if members := nodes[0].cluster().Members(); len(members) != len(mesh) {
		t.Errorf("the members are %+v", members)
	}
}
