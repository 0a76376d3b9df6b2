package admin_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

func TestRequestsUnderWayDoNotOutliveTheirUsers(t *testing.T) {
	t.Parallel()
	staff := []string{"staff"}
	config := withOrders(settings.AddressSetting{})
	accounts := []userfile.User{user("root", "staff"), user("demoted", "staff"), user("removed", "staff")}
	config.Logins.UsersFile = usersFile(t, accounts...)
	config.SecuritySettings = []settings.SecuritySetting{{Match: "#", Send: staff, Consume: staff, CreateAddress: staff, CreateDurableQueue: staff, Manage: staff}}
	c := start(t, config)
	root, users := c.as("root"), []caller{c.as("removed"), c.as("demoted")}

	var polls, sends []<-chan reply
	var bodies []io.Closer
	lines, _ := users[0].slowPurge()
	for index, one := range users {
		polls = append(polls, one.later("POST queues/mail/receive?wait=300", ""))
		body, writer := io.Pipe()
		defer writer.Close()
		sent, name := make(chan reply, 1), fmt.Sprint("slow", index)
		go func() { sent <- one.try(one.request(http.MethodPost, "addresses/"+name+"/messages", body)) }()
		_, err := io.WriteString(writer, "late")
		must(t, err)
		root.awaitQueue(name, "the send to begin", func(report.Queue) bool { return true })
		sends, bodies = append(sends, sent), append(bodies, writer)
	}
	root.awaitQueue("mail", "the polls", func(q report.Queue) bool { return q.Consumers == 2 })

	accounts[1].Roles = nil
	must(t, userfile.Write(config.Logins.UsersFile, accounts[:2]...))
	brokertest.Eventually(t, "the change", func() bool {
		time.Sleep(20 * time.Millisecond)
		return users[1].call("GET overview", "").status == http.StatusForbidden
	})
	root.send("mail", "secret")
	for index, want := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		must(t, bodies[index].Close())
		equal(t, "the poll", (<-polls[index]).status, want)
		equal(t, "the send", (<-sends[index]).status, want)
		equal(t, "what was sent", root.queue(fmt.Sprint("slow", index)).Added, 0)
	}
	var last workLine
	for last.Error == nil {
		must(t, lines.Decode(&last))
	}
	equal(t, "the purge", fmt.Sprint(last.Error.Code, root.bodies("orders")), "unauthorized[b c]")
	got := root.expect(http.StatusOK, "POST queues/mail/receive?wait=50", "")
	equal(t, "the message and its attempts", got.body+got.header.Get("Trivium-Attempts"), "secret0")
}

func TestOneUserCannotTakeEveryPlace(t *testing.T) {
	t.Parallel()
	config := withOrders(settings.AddressSetting{})
	config.Logins.UsersFile = usersFile(t, user("root", "admin"), user("greedy"))
	c := start(t, config)
	const share = 96
	for range share {
		c.as("greedy").later("POST queues/orders/receive?wait=300", "")
	}
	c.as("root").awaitQueue("orders", "the polls", func(q report.Queue) bool { return q.Consumers == share })
	c.as("greedy").expect(http.StatusTooManyRequests, "POST queues/orders/receive", "")
	c.as("root").send("mail", "through")
}
