package server

import (
	"time"

	"github.com/detq/detq/node/policy"
)

// keepLooking calls look again and again until the node ends. That returns the least time until the next call.
func (s *Server) keepLooking(look func() time.Duration) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-timer.C:
		}
		began := time.Now()
		least := look()
		timer.Reset(policy.RestAfterLook(least, time.Since(began)))
	}
}
