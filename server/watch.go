package server

import "time"

// keepLooking calls look again and again until the node ends. That returns the time until the next call.
func (s *Server) keepLooking(look func() (rest time.Duration)) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-timer.C:
			timer.Reset(look())
		}
	}
}
