package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestCountsByReasonAreBoundedAndAddUp(t *testing.T) {
	var all DeadLetters
	for p := range 3 {
		var page DeadLetters
		page.AddReason("timeout", 5)
		for n := range 2 * MaxReasons {
			page.AddReason(fmt.Sprintf("order %d-%d is unknown", p, n), 1)
		}
		all.AddPage(&page)
	}
	sum := all.OtherReasons
	for _, r := range all.Reasons {
		sum += r.Count
	}
	if want := uint64(3 * (5 + 2*MaxReasons)); all.Count != want || sum != want {
		t.Errorf("the count is %d and the reasons add up to %d, and not to %d", all.Count, sum, want)
	}
	if len(all.Reasons) != MaxReasons || all.Reasons[0] != (ReasonCount{"timeout", 15}) {
		t.Errorf("there are %d reasons, of which the first is %+v", len(all.Reasons), all.Reasons[0])
	}
}

func TestATopicsDescriptionAlwaysSaysWhatItDoesWhenFull(t *testing.T) {
	for _, given := range []OnFull{Refuse, DropOldest} {
		settings, _ := TopicSchema.Parse(Settings{"on-full": SettingValue(given)})
		encoded := MustMarshal(&TopicInfo{Settings: settings})
		var decoded TopicInfo
		err := json.Unmarshal(encoded, &decoded)
		if !strings.Contains(string(encoded), fmt.Sprintf(`"on-full":%q`, given)) || err != nil || decoded.Settings != settings {
			t.Errorf("on-full %s is written as %s, and read as %+v; error %v", given, encoded, decoded.Settings, err)
		}
	}
}
