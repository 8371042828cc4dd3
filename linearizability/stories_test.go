package linearizability

import "testing"

func TestAReturnedReceiptIsRefused(t *testing.T) {
	const two = "publish 1 key=k; publish 2 key=k; fetch 1 2; "
	const ordered = "topic order=key; " + two
	judge(t, []story{
		{"acked after a nack of its key", ordered + "nack 1; ack 2", "leased: had sent it back"},
		{"acked after a release of its key", ordered + "release 1; ack 2", "leased: had sent it back"},
		{"the same without leases", "topic order=key no-leases; " + two + "nack 1; ack 2", "leased: had sent it back"},
		{"refused", ordered + "nack 1; ack 2 lease_lost", ""},
		{"acked while the nack is open", ordered + "nack 1 &; ack 2", ""},
		{"acked after a nack in doubt", ordered + "nack 1 unknown; ack 2", ""},
		{"returned first, so its receipt still counts", ordered + "nack 2; nack 1; ack 2", ""},
		{"the earlier one is acked", ordered + "nack 2; ack 1", ""},
		{"no order", two + "nack 1; ack 2", ""},
		{"another key", "topic order=key; publish 1 key=a; publish 2 key=b; fetch 1 2; nack 1; ack 2", ""},
		{"its attempt is refunded", ordered + "release 1; fetch 1 2; ack 1 2", ""},
		{"its attempt is not refunded", ordered + "nack 1; fetch 1 2 attempt=2", "leased: offset 2 in group g came as attempt 2"},
		{"extended after a nack", ordered + "nack 1; extend 1", "leased: extended after its nack"},
		{"extended after a release", two + "release 1; extend 1", "leased: extended after its release"},
		{"not extended", two + "release 1; extend 1 lease_lost", ""},
		{"acked after a seek", two + "seek; ack 1", "leased: from before the seek"},
		{"settled after a purge", two + "purge; ack 1 already_settled", "leased: from before the purge"},
		{"as SQS has it", "publish 1; fetch 1 visibility; purge; ack 1 already_settled", ""},
		{"refused after a seek, though acked", two + "ack 1; seek to=3; ack 1 lease_lost", ""},
		{"a seek in doubt", two + "seek unknown; ack 1; ack 2 lease_lost", ""},
		{"a seek of another partition", two + "seek partition=1; ack 1 lease_lost", "linearizable: offset 1 in group g"},
	})
}

func TestNothingExpiresEarly(t *testing.T) {
	const keyed = "topic order=key drained; publish 1 key=k ttl=5s; publish 2 key=k; "
	// The first fetch has leased both messages. Its reply is made after they have come again, and been acked.
	const lateReply = "publish 1 key=k; publish 2 key=k; fetch 2 disturbed until-end; sleep 11s; fetch 1 2 attempt=2; ack 1 2; "
	judge(t, []story{
		{"gone before its TTL", "topic drained; publish 1 ttl=5s; sleep 4s; read 1 next=2", "conserved: TTL of 5s cannot have ended"},
		{"gone at its TTL", "topic drained; publish 1 ttl=5s; sleep 4950ms; read 1 next=2", ""},
		{"gone before the topic's", "topic drained ttl=5s; publish 1; sleep 4s; read 1 next=2", "conserved: nobody acked"},
		{"gone at the topic's", "topic drained ttl=5s; publish 1 ttl=1h; sleep 5s; read next=2", ""},
		{"delivered past the topic's", "topic ttl=5s; publish 1; sleep 6s; fetch 1", "timely: with a TTL of 5s"},
		{"settled before its TTL", "publish 1 ttl=20s; fetch 1; sleep 11s; ack 1 already_settled", "linearizable: offset 1"},
		{"settled after its TTL", "publish 1 ttl=20s; fetch 1; sleep 21s; ack 1 already_settled", ""},
		{"settled while it is leased", "publish 1 ttl=2s; fetch 1; sleep 5s; ack 1 already_settled", "linearizable: offset 1"},
		{"settled once it is returned", "publish 1 ttl=2s; fetch 1; sleep 5s; nack 1; ack 1 already_settled", ""},
		{"overtaken before its TTL", keyed + "fetch 2; ack 2; sleep 9s; read 1 2 next=3", "ordered: TTL of 5s cannot have ended"},
		{"overtaken after its TTL", keyed + "sleep 5s; fetch 2; ack 2; read 1 2 next=3", ""},
		{"missing from a late reply", "topic order=key drained retain=0s; " + lateReply + "read next=3", ""},
		{"missing from a late reply, though it is kept", "topic order=key drained; " + lateReply + "read 1 2 next=3", "leased: offset 1"},
		{"dead before its last attempt", "topic max-attempts=2; publish 1; fetch 1; sleep 11s; ack 1 already_settled",
			"linearizable: offset 1"},
	})
}

func TestNothingIsDroppedEarly(t *testing.T) {
	const acked = "publish 1; publish 2; sleep 9s; fetch 1; ack 1; "
	const early = "conserved: offset 1 was dropped too early"
	judge(t, []story{
		{"before the topic's TTL", "topic ttl=5s; publish 1; sleep 4s; read next=2", early},
		{"by its own TTL", "topic ttl=1h; publish 1 ttl=1s; sleep 4s; read next=2", early},
		{"with an older one", "topic ttl=5s; publish 1; sleep 2s; publish 2; sleep 3s; read next=3", "conserved: offset 2 was dropped too"},
		{"only the older one", "topic ttl=5s; publish 1; sleep 2s; publish 2; sleep 3s; read 2 next=3", ""},
		{"within retention", "topic retain=5s; " + acked + "sleep 4s; read 2 next=3", early},
		{"after retention", "topic retain=5s; " + acked + "sleep 5s; read 2 next=3", ""},
		{"unsettled", "topic retain=0s; " + acked + "read next=3", "conserved: offset 2 was dropped too early"},
		{"for room", "topic max-bytes=9; " + acked + "read 2 next=3", ""},
		{"for a full disk", "topic full-disk retain=1h; " + acked + "read 2 next=3", ""},
		{"unsettled, for room", "topic max-bytes=9; publish 1; read next=2", early},
		{"passed over by a seek", "topic retain=0s; publish 1; seek to=2; read next=2", ""},
		{"by a purge", "topic drained; publish 1; purge; publish 2; fetch 2; ack 2; read 2 next=3", ""},
		{"by a purge in doubt", "purge unknown; publish 1; read 1 next=2; read next=2", ""},
		{"by an earlier purge", "purge; publish 1; read next=2", early},
		{"unseen, and then purged", "topic drained; publish 1 unknown; purge; publish 2; fetch 2; ack 2; read 2 next=3", ""},
		{"read after a purge", "publish 1; purge; read 1 next=2", "linearizable: gone by the purge"},
		{"fetched after a purge and a seek", "publish 1; purge; seek; fetch 1", "linearizable: gone by the purge"},
		{"in the middle of a read", "publish 1; publish 2; publish 3; purge &; read 1 3 next=4", "linearizable: has a gap"},
		{"back again", "topic retain=0s; " + acked + "read 2 next=3; read 1 2 next=3", "linearizable: gone by the read"},
	})
}

func TestOnlySettledMessagesLeaveFromBetweenOthers(t *testing.T) {
	const leased = "publish 1; publish 2; publish 3; fetch 1 2 3; "
	const early = "conserved: offset 2 was dropped too early"
	judge(t, []story{
		{"settled", "topic retain=0s; " + leased + "ack 2; read 1 3 next=4", ""},
		{"unsettled", "topic retain=0s; " + leased + "ack 1; read 1 3 next=4", early},
		{"settled only later", "topic retain=0s; " + leased + "read 1 3 next=4; ack 2", early},
		{"within retention", "topic retain=5s; " + leased + "ack 2; sleep 4s; read 1 3 next=4", early},
		{"after retention", "topic retain=5s; " + leased + "ack 2; sleep 6s; read 1 3 next=4", ""},
		{"for room", "topic max-bytes=9; " + leased + "ack 2; read 1 3 next=4", ""},
		{"by a TTL, ahead of an older one", "topic ttl=5s; " + leased + "sleep 6s; read 1 3 next=4", "linearizable: has a gap"},
		{"back again", "topic retain=0s; " + leased + "ack 2; read 1 3 next=4; read 1 2 3 next=4", "linearizable: gone by the read"},
	})
}

func TestAnIDIsRememberedForTheDedupWindow(t *testing.T) {
	const first = "topic window=5s; publish 1; "
	judge(t, []story{
		{"a duplicate within it", first + "sleep 5s; publish 1 duplicate", ""},
		{"stored within it", first + "sleep 4s; publish 2 repeats=1", "unique: within the dedup window"},
		{"stored after it", first + "sleep 5s; publish 2 repeats=1; publish 2 repeats=1 duplicate; read 1 2 next=3", ""},
		{"a duplicate after it", first + "sleep 6s; publish 1 duplicate", "unique: with a dedup window of 5s"},
		{"the second copy has its own", first + "sleep 5s; publish 2 repeats=1; publish 3 repeats=1", "unique: within the dedup window"},
		{"stored by each try", "topic window=0s; publish 2 repeats=1; publish 3", ""},
		{"an offset that nobody took", "topic window=0s; publish 2 connection=1", "linearizable: partition t/0"},
		{"stored after a purge", "publish 1; purge; publish 2 repeats=1", ""},
		{"stored before a purge", "publish 1; publish 2 repeats=1; purge", "unique: within the dedup window"},
		{"a duplicate after a purge", "publish 1; purge; publish 1 duplicate", "unique: after the purge"},
		{"as version 1 has it", "publish 1; purge keeps-ids; publish 1 duplicate", ""},
	})
	h := tell("topic window=0s; publish 1 connection=1; publish 2 repeats=1; read 1 2 next=3")
	h.Ops[1].Outcome = Refused
	if v := Check(h); v == nil || v.Checker != "unique" {
		t.Errorf("one publish was stored twice, and got %+v", v)
	}
}

func TestNothingArrivesLate(t *testing.T) {
	const empty = "linearizable: came back empty, though t/0 offset "
	const keyed = "topic order=key; publish 1 key=k; publish 2 key=k; fetch 1; "
	judge(t, []story{
		{"a new message", "publish 1; fetch", empty + "1 in group g was confirmed"},
		{"a fetch in doubt may have it", "publish 1; fetch unknown; fetch", ""},
		{"its attempt says otherwise", "publish 1; fetch unknown; fetch; fetch 1", empty},
		{"another fetch is getting it", "publish 1; fetch &; fetch 1", ""},
		{"it may have expired", "publish 1 ttl=1s; sleep 1s; fetch", ""},
		{"it has not expired", "publish 1 ttl=2s; sleep 1s; fetch", empty},
		{"within its delay", "publish 1 delay=5s; sleep 5100ms; fetch", ""},
		{"after its delay", "publish 1 delay=5s; sleep 5200ms; fetch", empty + "1 in group g was past its delay"},
		{"the leader's clock may lag", "publish 1 delay=5s; sleep 6s; fetch disturbed", ""},
		{"within its lease", "publish 1; fetch 1; sleep 10s; fetch", ""},
		{"after its lease", "publish 1; fetch 1; sleep 11s; fetch", empty + "1 in group g was past the end of its lease"},
		{"within its extension", "publish 1; fetch 1; sleep 5s; extend 1; sleep 6s; fetch", ""},
		{"an extension in doubt", "publish 1; fetch 1; extend 1 unknown; sleep 1h; fetch", ""},
		{"an ack in doubt", "publish 1; fetch 1; ack 1 unknown; sleep 1h; fetch", ""},
		{"within its backoff", "publish 1; fetch 1; nack 1 wait=20s; sleep 19s; fetch", ""},
		{"after its backoff", "publish 1; fetch 1; nack 1 wait=2s; sleep 3s; fetch", empty + "1 in group g was past its backoff"},
		{"a backoff that is not known", "publish 1; fetch 1; nack 1; sleep 1h; fetch", ""},
		{"released", "publish 1; fetch 1; release 1; fetch disturbed", empty + "1 in group g had been returned"},
		{"out of attempts", "topic max-attempts=1; publish 1; fetch 1; sleep 11s; fetch", ""},
		{"its key is held", keyed + "fetch", ""},
		{"its key is free", keyed + "ack 1; fetch", empty + "2"},
		{"its key is freed by a last lease", "topic order=partition max-attempts=1; publish 1; publish 2; fetch 1; sleep 11s; fetch",
			empty + "2"},
		{"an unseen message may hold its key", "topic order=key; publish 1 unknown; publish 2 key=k; fetch", ""},
		{"a later message holds its key", "topic order=partition; publish 1; publish 2; fetch 1 2; extend 2 for=1h; sleep 11s; fetch", ""},
		{"due during the wait", "publish 1 delay=2s; fetch wait=5s", empty + "1 in group g was past its delay"},
		{"due at the end of the wait", "publish 1 delay=4s; fetch wait=5s", ""},
		{"the wait was disturbed", "publish 1 delay=2s; fetch wait=5s disturbed", ""},
	})
}

func TestALastLeaseThatRunsOutGivesADeadLetter(t *testing.T) {
	const last = "topic drained max-attempts=1; publish 1 ttl=1s; "
	judge(t, []story{
		{"its TTL is no excuse", last + "fetch 1; sleep 11s; read 1 next=2", "conserved: its last attempt ran out"},
		{"there is one", last + "fetch 1; sleep 11s; read 1 next=2; dead 1", ""},
		{"an ack in doubt", last + "fetch 1; ack 1 unknown; sleep 11s; read 1 next=2", ""},
		{"a visibility timeout", last + "fetch 1 visibility; sleep 11s; read 1 next=2", ""},
		{"acked too late", last + "fetch 1; sleep 11s; ack 1; read 1 next=2", "leased: its last attempt had run out"},
		{"acked after an extension", last + "fetch 1; sleep 9s; extend 1; sleep 2s; ack 1; read 1 next=2", ""},
	})
}

func TestASeekStartsAGroupAfresh(t *testing.T) {
	const acked = "publish 1; sleep 5s; publish 2; fetch 1 2; ack 1 2; "
	const rejected = "topic drained; publish 1; fetch 1; reject 1; seek; fetch 1; reject 1; read 1 next=2; dead 1"
	judge(t, []story{
		{"back", "topic drained; " + acked + "seek to=2; fetch 2; ack 2; read 1 2 next=3", ""},
		{"too far back", acked + "seek to=2; fetch 1 2", "linearizable: offset 1 in group g"},
		{"not back at all", acked + "seek to=2; fetch", "linearizable: brought back by a seek"},
		{"never acked again", "topic drained; " + acked + "seek to=2; read 1 2 next=3", "conserved: after the seek"},
		{"dropped before the seek", "topic drained retain=0s; " + acked + "seek; fetch; read next=3", ""},
		{"it hides an unseen delivery", "publish 1; fetch 1; sleep 11s; fetch unknown; ack 1 lease_lost; seek; fetch 1", ""},
		{"there was none to hide", "publish 1; fetch 1; sleep 11s; ack 1 lease_lost; seek; fetch 1", "linearizable: offset 1 in group g"},
		{"its attempts go on", acked + "seek; fetch 1 attempt=2", "leased: came as attempt 2"},
		{"its lease holds nothing up", "publish 1; fetch 1; seek; fetch 1", ""},
		{"a seek in doubt comes late", acked + "seek unknown; fetch; fetch 1 2", ""},
		{"a seek in doubt comes once", acked + "seek unknown; fetch 1; ack 1; fetch 1", "linearizable: offset 1 in group g"},
		{"forward", "topic drained order=partition; publish 1; publish 2; seek to=2; fetch 2; ack 2; read 1 2 next=3", ""},
		{"forward in vain", "publish 1; seek to=9; fetch 1", "linearizable: offset 1 in group g"},
		{"past the end", "publish 1; seek to=9; publish 2; fetch", "linearizable: offset 2 in group g was confirmed"},
		{"to a time", acked + "seek since=3s; fetch 2", ""},
		{"to before the time", acked + "seek since=3s; fetch 1 2", "linearizable: offset 1 in group g"},
		{"to after the time", acked + "seek since=3s; fetch", "linearizable: offset 2 in group g had been brought back"},
		{"out of order", "topic drained order=partition; " + acked + "seek; fetch 2; ack 2; fetch 1; ack 1; read 1 2 next=3",
			"ordered: offset 2"},
		{"dead twice", rejected + "; dead 1", ""},
		{"dead once", rejected, "conserved: no dead letter"},
		{"dead three times", rejected + "; dead 1; dead 1", "unique: seeks explain 2"},
	})
}

func TestAFetchThatWaitsThroughASeekMayGetALaterMessage(t *testing.T) {
	h := tell("read next=1; seek; publish 1; fetch 1; fetch")
	h.Ops[3].Call = h.Ops[1].Call - 1
	if v := Check(h); v != nil {
		t.Errorf("got %+v", v)
	}
}

func TestAPausedGroupDeliversNothing(t *testing.T) {
	judge(t, []story{
		{"paused", "publish 1; pause; fetch; resume; fetch 1", ""},
		{"delivered all the same", "publish 1; pause; fetch 1", "linearizable: had stopped"},
		{"a resume in doubt", "publish 1; resume unknown; pause; fetch 1", ""},
		{"resumed in vain", "publish 1; pause; resume; fetch", "linearizable: came back empty"},
		{"a pause in doubt", "publish 1; pause unknown; resume; fetch; fetch 1", ""},
	})
}

func TestAStaleReadIsNoLoss(t *testing.T) {
	const stale = "publish 1; publish 2; read next=1; "
	judge(t, []story{
		{"read later", stale + "read 1 2 next=3", "linearizable: a read was stale"},
		{"fetched later", stale + "fetch 1 2", "linearizable: not lost, since the fetch at event 30 got it"},
		{"never seen again", stale + "fetch 1", `conserved: message "m2" was confirmed at t/0 offset 2, and is lost`},
		{"and a loss after it", stale + "read 1 2 next=3; read 1 next=2", "conserved: is lost"},
	})
}
