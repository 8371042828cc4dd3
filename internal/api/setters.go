package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file has the functions that read a setting's value from text.

func setNumber(into *int, s string, least, most int) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < least || n > most {
		return fmt.Errorf("%s is not allowed; give a whole number from %d to %d", Quote(s), least, most)
	}
	*into = n
	return nil
}

func setChoice[T ~string](into *T, s string, choices ...T) error {
	i := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(string(choice), s) })
	if i < 0 {
		return fmt.Errorf("%s is not allowed; give one of %q", Quote(s), choices)
	}
	*into = choices[i]
	return nil
}

func setStart(into *Start, s string) error {
	if t, ok := ParseTime(s, time.UTC); ok && t.UTC().Year() >= 0 && t.UTC().Year() <= 9999 {
		*into = Start(t.UTC().Format(time.RFC3339Nano))
		return nil
	}
	err := setChoice(into, s, Earliest, Latest)
	if err != nil {
		return fmt.Errorf("%s is not allowed; give earliest, latest, or a time such as 2026-01-31T12:00:00Z", Quote(s))
	}
	return nil
}

func setDuration(into *Duration, s string, least, most time.Duration) error {
	err := into.Set(s)
	if err != nil {
		return err
	}
	if d := time.Duration(*into); d < least || d > most {
		return fmt.Errorf("%s is out of range; give %s to %s", *into, Duration(least), Duration(most))
	}
	return nil
}

func setRetain(into *Duration, s string) error {
	if strings.EqualFold(s, foreverName) {
		*into = Forever
		return nil
	}
	if err := setDuration(into, s, 0, maxAge); err != nil {
		return fmt.Errorf("%w, or forever", err)
	}
	return nil
}

// setTimeLimit takes a duration from least on, or else none or zero for no limit.
func setTimeLimit(into *TTL, s string, least time.Duration) error {
	*into = 0
	if d, err := ParseDuration(s); strings.EqualFold(s, none) || err == nil && d == 0 {
		return nil
	}
	if err := setDuration((*Duration)(into), s, least, MaxDelay); err != nil {
		return fmt.Errorf("%w, or none", err)
	}
	return nil
}

// setLimit takes a number, or else none or zero for no limit.
func setLimit(into *Limit, s string) error {
	*into = 0
	if strings.EqualFold(s, none) || s == "0" {
		return nil
	}
	if err := setNumber((*int)(into), s, 1, maxLimit); err != nil {
		return fmt.Errorf("%w, or none", err)
	}
	return nil
}

func setOnFull(into *OnFull, s string) error {
	err := setChoice(into, s, Refuse, DropOldest)
	if *into == Refuse {
		*into = ""
	}
	return err
}
