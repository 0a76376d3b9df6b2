package mqtt

import (
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

func (c *connection) connect(body []byte) error {
	connect, err := packet.ReadConnect(body)
	c.peer = connect.Peer
	if err == nil {
		err = checkConnect(&connect)
	}
	if err == nil {
		err = c.logIn(&connect)
	}
	if err == nil && connect.Will != nil {
		to, _ := destinationOf(string(connect.Will.Publish.Topic))
		err = c.client.Permit(access.Send, to.Name)
	}
	if err != nil {
		return err
	}
	connack := packet.Connack{Method: connect.Method, ReceiveMaximum: receiveMaximum, TopicAliasMaximum: maxAliases}
	if connect.ClientID != "" {
		if err := c.awaitAdmission(connect.ClientID, connect.CleanStart); err != nil {
			return err
		}
	} else {
		connect.ClientID = uuid.NewString()
		connack.AssignedClientID = connect.ClientID
	}
	if c.peer.Version != packet.V5 && !connect.CleanStart {
		connect.SessionExpirySeconds = neverExpires
	}
	connack.SessionPresent, err = c.protocol.claim(c, connect.ClientID, connect.CleanStart, connect.SessionExpirySeconds > 0)
	if err != nil {
		return err
	}

	c.endAdmission()
	c.client.Identify(c.session.clientID)
	c.window = min(connect.ReceiveMaximum, maxInFlight)
	c.aliasLimit = min(connect.TopicAliasMaximum, maxAliases)
	c.session.will = nil
	if connack.SessionPresent {
		c.becomeSubscriber()
		c.setMerges(len(c.session.subscriptions) > 1)
	}
	for _, sub := range c.session.subscriptions {
		if err := c.startConsumer(sub); errors.Is(err, core.ErrForbidden) {
			// To refuse the client would lock it out, and to end the subscription would lose its messages.
			c.session.endWalk(sub)
			c.protocol.broker.Log().Warn("an MQTT subscription rests, as its client may not read it now", "client", connect.ClientID, "filter", sub.filter, "reason", err.Error())
		} else if err != nil {
			return refusal(packet.ServerUnavailable, "the subscription to %.200q cannot resume: %v", sub.filter, err)
		}
	}
	c.session.will = newWill(connect.Will)
	c.renewWill()
	c.session.expirySeconds = connect.SessionExpirySeconds
	c.session.disconnectedAt = 0
	if c.session.stored {
		// This also puts on disk whatever the last connection did, before any of it is repeated.
		c.client.Write(c.session.record())
		c.awaitSync()
	}

	c.greeted, c.connackDeferred = true, c.awaitsDisk()
	out := c.out()
	*out = c.peer.AppendConnack(*out, connack)
	c.transport.SetIdleTimeout(time.Duration(connect.KeepAliveSeconds) * 1500 * time.Millisecond)
	c.resumeFlights()
	return nil
}

func checkConnect(connect *packet.Connect) error {
	version := connect.Peer.Version
	switch {
	case len(connect.ClientID) > maxClientIDBytes:
		return refusal(packet.ClientIDInvalid, "a client id of %d bytes; the limit is %d", len(connect.ClientID), maxClientIDBytes)
	case connect.ClientID == "" && (version == packet.V31 || version == packet.V311 && !connect.CleanStart):
		return refusal(packet.ClientIDInvalid, "MQTT 3.1, and a persistent session of 3.1.1, need a client id")
	}
	if connect.Will != nil {
		if _, valid := destinationOf(string(connect.Will.Publish.Topic)); !valid {
			return errTopicLeadsNowhere
		}
	}
	return nil
}

func (c *connection) disconnect(body []byte) error {
	disconnect, err := packet.ReadDisconnect(body, c.peer.Version)
	if err != nil {
		return err
	}
	if seconds := disconnect.SessionExpirySeconds; seconds != nil {
		if c.session.expirySeconds == 0 && *seconds > 0 {
			return refusal(packet.ProtocolError, "DISCONNECT cannot raise a session expiry of 0")
		}
		c.session.expirySeconds = *seconds
	}
	if disconnect.Reason == packet.Success {
		c.session.will = nil
	}
	c.closing = true
	return nil
}
