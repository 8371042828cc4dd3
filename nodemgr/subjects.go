package nodemgr

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/subjects"
)

// checkSubjects refuses subjects for a topic if no topic may capture them, or if another topic stores any of them already.
func (s *state) checkSubjects(topic string, wanted api.Subjects) *api.Error {
	if wanted == "" {
		return nil
	}
	for _, pattern := range wanted.Patterns() {
		if subjects.ReachesReserved(pattern) {
			return api.BadRequest.Errorf("a topic cannot capture %s: subjects that begin with _ or $ carry replies, and the traffic of NATS and "+
				"of detq itself; begin each subject with a word that is no wildcard, and has neither in front, as in orders.>", api.Quote(pattern))
		}
	}
	taken := 0
	for _, other := range s.catalog.Topics() {
		if other.Deleted || other.Name == topic || other.Settings.Subjects == "" {
			continue
		}
		if own, others, found := wanted.Overlap(other.Settings.Subjects); found {
			return api.ChangeRefused.Errorf("the subject %s overlaps %s, which topic %q stores, and a message can go to only one topic; "+
				"choose other subjects, or give that topic a group with a filter", api.Quote(own), api.Quote(others), other.Name)
		}
		taken += other.Settings.Subjects.Count()
	}
	if taken+wanted.Count() > api.MaxCapturedPatterns {
		return api.LimitReached.Errorf("other topics capture %d subjects, and the limit for a cluster is %d; "+
			"replace several by one with a wildcard", taken, api.MaxCapturedPatterns)
	}
	return nil
}
