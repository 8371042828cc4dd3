package sim

import "time"

// A scheduler runs tasks in order of time, and those at the same time in order of scheduling.
type scheduler struct {
	now       time.Duration
	scheduled uint64
	queue     []task // A heap. Through container/heap, each task would cost an allocation.
}

type task struct {
	at     time.Duration
	serial uint64
	run    func()
}

func (t *task) before(u *task) bool { return t.at < u.at || t.at == u.at && t.serial < u.serial }

func (s *scheduler) Now() time.Duration { return s.now }

func (s *scheduler) After(d time.Duration, run func()) {
	s.scheduled++
	t := task{s.now + max(d, 0), s.scheduled, run}
	s.queue = append(s.queue, t)
	i := len(s.queue) - 1
	for ; i > 0 && t.before(&s.queue[(i-1)/2]); i = (i - 1) / 2 {
		s.queue[i] = s.queue[(i-1)/2]
	}
	s.queue[i] = t
}

func (s *scheduler) next() {
	first, n := s.queue[0], len(s.queue)-1
	last, i := s.queue[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && s.queue[child+1].before(&s.queue[child]) {
			child++
		}
		if !s.queue[child].before(&last) {
			break
		}
		s.queue[i] = s.queue[child]
	}
	s.queue[i] = last
	s.queue[n], s.queue = task{}, s.queue[:n]
	s.now = first.at
	first.run()
}
