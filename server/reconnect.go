package server

import (
	"sync"
	"time"
)

const reconnectInterval = 250 * time.Millisecond

// watchEdges starts the goroutine that gives a new connection to each edge whose client library has given up.
// It also asks again for the subjects that NATS has denied.
func (s *Server) watchEdges() error {
	var worker sync.WaitGroup
	worker.Go(func() {
		ticks := time.Tick(reconnectInterval)
		for {
			select {
			case <-ticks:
				s.reconnectEdges()
				s.retryDeniedSubjects()
			case <-s.ended:
				return
			}
		}
	})
	s.onClose(worker.Wait)
	return nil
}

func (s *Server) reconnectEdges() {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	for _, adapter := range s.edges.adapters() {
		if !s.intake.ShouldReconnect(adapter.State()) {
			continue
		}
		err := adapter.Reconnect()
		if err != nil {
			s.cfg.Logger.Debug("cannot connect to NATS again yet", "event", "nats_trouble", "error", err)
		} else {
			s.cfg.Logger.Info("connected to NATS again", "event", "nats_back")
			s.reportSubscribed()
		}
	}
}
