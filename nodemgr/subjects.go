package nodemgr

import "github.com/detq/detq/internal/api"

// checkSubjects refuses subjects for a topic if another topic stores any of them already.
func (s *state) checkSubjects(topic string, wanted api.Subjects) *api.Error {
	if wanted == "" {
		return nil
	}
	for _, other := range s.catalog.Topics() {
		if other.Deleted || other.Name == topic {
			continue
		}
		if own, others, found := wanted.Overlap(other.Settings.Subjects); found {
			return api.ChangeRefused.Errorf("the subject %s overlaps %s, which topic %q stores, and a message can go to only one topic; "+
				"choose other subjects, or give that topic a group with a filter", api.Quote(own), api.Quote(others), other.Name)
		}
	}
	return nil
}
