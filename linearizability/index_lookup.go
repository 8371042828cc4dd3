package linearizability

// Each of these finds a part of an index by its name, and makes it if it is new.

func (x *index) topic(name string) *topic {
	t := x.topics[name]
	if t == nil {
		t = &topic{name: name, logs: map[Partition]*log{}, groups: map[string]*group{}, deletedAt: never}
		x.topics[name] = t
	}
	return t
}

func (t *topic) group(name string) *group {
	g := t.groups[name]
	if g == nil {
		g = &group{Group: Group{Name: name}, known: t.drained, doubtAt: never}
		t.groups[name] = g
	}
	return g
}

func (x *index) log(t *topic, p Partition) *log {
	l := t.logs[p]
	if l == nil {
		l = &log{
			topic:     t,
			partition: p,
			locations: map[Offset]*location{},
			returned:  map[groupLease][]mention{},
			extended:  map[groupLease][]mention{},
		}
		t.logs[p] = l
		x.logs = append(x.logs, l)
	}
	return l
}

func (l *log) location(offset Offset) *location {
	at := l.locations[offset]
	if at == nil {
		at = &location{log: l, offset: offset, dropsFrom: never}
		l.locations[offset] = at
	}
	return at
}

func (x *index) location(topic string, m Message) *location {
	return x.log(x.topic(topic), m.Partition).location(m.Offset)
}

func (x *index) message(content Content) *message {
	m := x.messages[content]
	if m == nil {
		m = &message{content: content}
		x.messages[content] = m
	}
	return m
}

func (x *index) groupMessage(at *location, g *group) *groupMessage {
	gm := x.findGroupMessage(at, g)
	if gm == nil {
		gm = &groupMessage{location: at, group: g}
		at.groupMessages = append(at.groupMessages, gm)
	}
	return gm
}

// deadLetterSource returns the message that a dead letter was made of.
func (x *index) deadLetterSource(d DeadLetter) *groupMessage {
	return x.groupMessage(x.location(d.Topic, d.Message), x.topic(d.Topic).group(d.Group))
}

// findGroupMessage returns nil if nothing has mentioned that message in that group.
func (x *index) findGroupMessage(at *location, g *group) *groupMessage {
	if x.spend(1 + len(at.groupMessages)) {
		for _, gm := range at.groupMessages {
			if gm.group == g {
				return gm
			}
		}
	}
	return nil
}
