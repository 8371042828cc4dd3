package sim

import "time"

// A post is where one consumer process after another runs, for faults to strike.
type post struct {
	kill, stop func() // The present one.
	waiting    []*step
}

func (w *world) postOf(name string) *post {
	if w.workers[name] == nil {
		w.workers[name] = &post{}
	}
	return w.workers[name]
}

// trouble carries out a fault of a client.
func (w *world) trouble(s *step) {
	name := s.Word(0)
	switch c, post := w.clients[name], w.workers[name]; {
	case s.Verb == "hang-up" && c != nil && c.conn.usable():
		w.announce(s, Consumer, nil, name, "the connection of "+name+" breaks")
		c.conn.close()
	case s.Verb == "hang-up" || post == nil:
		w.missing(s, "%s is not connected, or no worker", name)
	case s.Has("when"):
		post.waiting = append(post.waiting, s)
	default:
		w.strikeWorker(s)
	}
}

// busy says that a worker has begun a job that takes about so long. A fault that has waited
// for that strikes before the job is done, while its answer is on the way, or just after.
func (w *world) busy(name string, takes time.Duration, d dice) {
	post := w.postOf(name)
	if len(post.waiting) > 0 && !w.calm {
		s := post.waiting[0]
		post.waiting = post.waiting[1:]
		w.clock.After(d.between(0, takes+2*(w.plan.latency+w.plan.syncs)), func() { w.strikeWorker(s) })
	}
}

func (w *world) strikeWorker(s *step) {
	if name := s.Word(0); s.Verb == "kill-worker" {
		w.announce(s, Consumer, nil, name, name+" is killed")
		w.workers[name].kill()
	} else {
		w.announce(s, Consumer, nil, name, name+" is asked to stop")
		w.workers[name].stop()
	}
}
