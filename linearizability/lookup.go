package linearizability

// Each of these finds a part of an index by its name, and makes it if it is new.

func (x *index) topic(name string) *topic {
	t := x.topics[name]
	if t == nil {
		t = &topic{name: name, logs: map[Partition]*log{}, groups: map[string]*group{}}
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
		l = &log{topic: t, partition: p, places: map[Offset]*place{}, returned: map[grant][]mention{}, extended: map[grant][]mention{}}
		t.logs[p], x.logs = l, append(x.logs, l)
	}
	return l
}

func (l *log) place(offset Offset) *place {
	at := l.places[offset]
	if at == nil {
		at = &place{log: l, offset: offset}
		l.places[offset] = at
	}
	return at
}

func (x *index) place(topic string, m Message) *place {
	return x.log(x.topic(topic), m.Partition).place(m.Offset)
}

func (x *index) message(content Content) *message {
	m := x.messages[content]
	if m == nil {
		m = &message{content: content}
		x.messages[content] = m
	}
	return m
}

func (x *index) job(at *place, g *group) *job {
	j := x.findJob(at, g)
	if j == nil {
		j = &job{place: at, group: g}
		at.jobs = append(at.jobs, j)
	}
	return j
}

func (x *index) deadJob(d DeadLetter) *job {
	return x.job(x.place(d.Topic, d.Message), x.topic(d.Topic).group(d.Group))
}

// findJob returns nil for a job that nothing mentions.
func (x *index) findJob(at *place, g *group) *job {
	if x.spend(1 + len(at.jobs)) {
		for _, j := range at.jobs {
			if j.group == g {
				return j
			}
		}
	}
	return nil
}
