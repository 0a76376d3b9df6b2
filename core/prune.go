package core

// trim drops the oldest messages of a ring queue, or of a subscription whose
// backlog is past its bound, starting with the lowest priority.
func (q *queue) trim() {
	q.forgetIdleGroups()
	q.shed()
	for priority := 0; priority < len(q.lanes) && q.skipsLeft > 0; {
		cause, over := q.overBound()
		if !over {
			return
		}
		var at place
		var found bool
		if current := q.lanes[priority]; current != nil {
			at, found = current.seek(0, current.next)
		}
		switch {
		case found && at.isPaged():
			q.requestLoad(at)
			return
		case found && at.isReady():
			q.skipsLeft--
			q.markBusy(at)
			q.drop(at, cause)
		default:
			priority++
		}
	}
}

func (q *queue) overBound() (cause dropCause, over bool) {
	if size := q.traits.ringSize; size >= 0 && q.waiting > int64(size) {
		return ringFull, true
	}
	bound := int64(*q.policy().MaxSubscriberBacklog)
	bounded := q.Subscription && (q.Lifetime == Volatile || q.BoundedWhenIdle && len(q.consumers) == 0)
	// One large message may be bigger than the bound without being a backlog.
	return backlogFull, bounded && bound >= 0 && q.waiting > 1 &&
		(q.waitingBytes > bound || q.largeBytes-bound > q.broker.maxMessageBytes)
}
