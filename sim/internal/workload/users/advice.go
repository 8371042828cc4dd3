package users

import (
	"regexp"
	"strings"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/sim/internal/cluster"
)

// advice matches the description of a refusal that names a missing grant: its user, its topic and its kind.
var advice = regexp.MustCompile(`^user (\S+) may not .*?topic "(.*?)".*that user's (\w+) grants`)

// checkAdvice requires that a refusal names a grant which the user lacks, on a topic that the request concerns.
// An operator who followed any other advice would give away a grant for nothing.
func (t *turn) checkAdvice(user access.User, m cluster.NATSMessage, refusal *cluster.NATSResult) {
	match := advice.FindStringSubmatch(refusal.Err.Description)
	g := t.grants[user]
	if match == nil || g == nil {
		return
	}
	name := match[2]
	lacks := map[string]bool{"publish": !g.publish.cover(name), "consume": !g.consume.cover(name), "admin": !g.manages(name)}
	inRequest := strings.HasSuffix(m.Subject, "."+name) || strings.Contains(string(m.Data), `"`+name+`"`)
	if match[1] != string(user) || !lacks[match[3]] || !inRequest && name != defaultDLQ(topic, blockedGroup) {
		t.fail("user %s %s sends %s, and is refused for a grant that it has or does not need: %s", user, g, m, refusal)
	}
}
